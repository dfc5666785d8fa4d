"""Checkpoints on disk: reading them, saving them and verifying what was saved."""
