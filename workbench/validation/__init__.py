"""Checks a model, both when it is saved and for `workbench check`."""
