"""Showing a report, in the terminal and in Markdown."""
