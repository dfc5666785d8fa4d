"""Scores the stages of a run on the same text, and compares them."""
