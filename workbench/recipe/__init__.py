"""Recipes: their format, and the YAML files that hold them."""
