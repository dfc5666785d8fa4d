"""Defines a run's events, and the report that is built from them."""
