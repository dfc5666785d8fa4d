"""Users' corpora: finding their files, reading each format, and removing evaluation text."""
