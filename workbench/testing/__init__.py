"""For a plugin's tests: tiny models, some text, and the contract that every step keeps."""

from workbench.evaluation.texts import SAMPLE
from workbench.testing.contract import check_step
from workbench.testing.tiny import tiny_model

__all__ = ["SAMPLE", "check_step", "tiny_model"]
