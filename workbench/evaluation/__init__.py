"""Scoring stages on the same text, and comparing them."""
