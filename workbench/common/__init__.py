"""Provides what every layer uses: errors, files, hub sources, the cache and child processes."""
