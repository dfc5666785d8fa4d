"""Renders a report as tables, plain lines, Markdown and HTML."""
