"""Defines the recipe format, and reads and writes its YAML files."""
