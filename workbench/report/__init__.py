"""A run's events, and the report that they are folded into."""
