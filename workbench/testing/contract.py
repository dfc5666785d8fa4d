"""Checks that a step keeps the contract of all steps, with plain transformers as the reference."""

import math
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from tempfile import mkdtemp
from typing import Any
from unittest.mock import patch

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from workbench.evaluation.settings import EvalSettings
from workbench.evaluation.texts import SAMPLE, read_texts
from workbench.plugin.options import options_of
from workbench.plugin.registry import Registry, summary
from workbench.plugin.step import Step
from workbench.report.report import Report
from workbench.run.scripting import run_steps
from workbench.testing.tiny import tiny_model

_SLOW_IMPORTS = ("torch", "transformers", "numpy", "tokenizers")
_EVALUATION = {"documents": 2, "domains": {"english": str(SAMPLE / "english.txt")}}


def check_step(step: Step, folder: Path, *, after: Sequence[Step] = ()) -> list[Report]:
    """Raises `AssertionError` unless the step keeps the contract. Returns a report per model.

    It runs on a tied, padded, byte-level model, and on an untied SentencePiece one in bfloat16.
    `after` are the steps that must come first. All files are written under `folder`.
    """
    _check_definition(step)
    folder = Path(mkdtemp(dir=folder))
    sources = [
        tiny_model(folder / "tied", padding=5),
        tiny_model(
            folder / "untied",
            "llama",
            "sentencepiece",
            dtype=torch.bfloat16,
            tie_word_embeddings=False,
        ),
    ]
    return [_check_run(source, [*after, step]) for source in sources]


def _require(condition: object, rule: str) -> None:
    if not condition:
        raise AssertionError(rule)


def _check_definition(step: Step) -> None:
    """Checks the step's documentation, that its options round-trip, and that it imports quickly."""
    step_class = type(step)
    _require(summary(step_class), "The step needs a docstring, which the app shows.")
    for option in options_of(step_class):
        _require(option.description, f"The option {option.name} needs a description, for its form.")
    written = step.model_dump(mode="json", by_alias=True)
    reloaded = step_class.model_validate(written).model_dump(mode="json", by_alias=True)
    _require(reloaded == written, "The options must read back from a saved recipe as they were.")
    if step_class in Registry.installed().steps.values():
        code = f"import sys, {step_class.__module__}; print(*sys.modules)"
        loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
        heavy = ", ".join(name for name in _SLOW_IMPORTS if name in loaded)
        _require(not heavy, f"Importing the plugin loads {heavy}. Import that inside run.")


def _check_run(source: Path, steps: list[Step]) -> Report:
    """Checks that the source is untouched, the saved model scores as reported, and reruns match."""

    def run(name: str, seed: int, evaluate: Any) -> tuple[Report, Path]:
        out = source.with_name(f"{source.name}-{name}")
        with patch.dict(os.environ, WORKBENCH_CACHE=f"{out}-cache"):
            report = run_steps(
                source, *steps, out=out, evaluate=evaluate, seed=seed, quiet=True, dtype="float32"
            )
        return report, out

    before = _contents(source)
    report, out = run("first", 0, _EVALUATION)
    _require(_contents(source) == before, "The step must not write to the source model.")
    if "file" not in report.stages[-1].stats:  # An export is scored with its file's weights.
        scored = report.stages[-1].domains["english"]["bits_per_byte"]
        loaded = _transformers_bits_per_byte(out / "model")
        _require(
            math.isclose(scored, loaded, rel_tol=1e-3),
            f"The saved model has {loaded:.4f} bits per byte, but was scored at {scored:.4f}. "
            "Change a model only through its Subject.",
        )
    if all(step.cacheable for step in steps):
        seeded = any(step.seeded for step in steps)
        _, other = run("second", 0 if seeded else 1, False)
        rule = "one seed. Draw from context.seed." if seeded else "any seed, as seeded is False."
        for name in report.outputs:
            same = _contents(out / name) == _contents(other / name)
            _require(same, f"{name} must have the same bytes for {rule}")
    return report


def _contents(path: Path) -> dict[str, bytes]:
    files = path.iterdir() if path.is_dir() else [path]
    return {file.name: file.read_bytes() for file in files}


@torch.no_grad()
def _transformers_bits_per_byte(folder: Path) -> float:
    """Computes a saved model's bits per byte with transformers alone."""
    tokenizer: Any = AutoTokenizer.from_pretrained(folder)
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    start = tokenizer.eos_token_id if tokenizer.bos_token is None else tokenizer.bos_token_id
    (texts,) = read_texts(EvalSettings.model_validate(_EVALUATION)).values()
    nats = 0.0
    for text in texts:
        encoded = tokenizer.encode(text, add_special_tokens=False)
        ids = torch.tensor([[start, *encoded]])  # [1, tokens]
        nats += float(model(ids, labels=ids).loss) * (ids.numel() - 1)
    return nats / math.log(2) / sum(len(text.encode()) for text in texts)
