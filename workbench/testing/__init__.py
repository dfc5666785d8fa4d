"""Helps to test a plugin: tiny models, sample text, and a check of the step contract."""

from pathlib import Path

from workbench.testing.contract import check_step
from workbench.testing.tiny import tiny_model

SAMPLE = Path(__file__).with_name("sample")
"""Model-written text for a corpus. It is not the evaluation sample, so none of it is held out."""

__all__ = ["SAMPLE", "check_step", "tiny_model"]
