"""For a plugin's tests: tiny models, some text, and the contract that every step keeps."""

from pathlib import Path

from workbench.testing.contract import check_step
from workbench.testing.tiny import tiny_model

SAMPLE = Path(__file__).with_name("sample")
"""Model-written text for a corpus. No run is scored on it, so none of it is left out."""

__all__ = ["SAMPLE", "check_step", "tiny_model"]
