"""The terminal app. It edits a recipe and watches a run, and never touches a model itself."""
