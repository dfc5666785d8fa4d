"""Runs forward passes for steps and metrics. Every module here imports torch."""
