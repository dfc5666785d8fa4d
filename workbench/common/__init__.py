"""What every layer uses: errors, files, hub sources, the disk cache and helper processes."""
