"""A report as tables, lines, Markdown and HTML."""
