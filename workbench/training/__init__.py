"""Provides the training loop that steps share."""
