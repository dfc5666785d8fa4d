"""One set of checks, for a model that is being saved and for `workbench check`."""
