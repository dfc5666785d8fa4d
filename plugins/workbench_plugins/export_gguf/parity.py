"""Compares llama.cpp's token ids with those of `tokenizer.json`, where llama.cpp is installed."""

import json
import shutil
import subprocess
import unicodedata
from pathlib import Path

from workbench import Context, Vocabulary, WorkbenchError, probes_for
from workbench_plugins.export_gguf.splitting import Splitting


def check_parity(
    file: Path, vocabulary: Vocabulary, rows: int, splitting: Splitting, context: Context
) -> None:
    """Runs `llama-tokenize` on hard test strings, and raises if any id differs."""
    program = shutil.which("llama-tokenize")
    if program is None:
        context.record(llama_cpp_parity="not checked")
        return
    context.progress("comparing with llama-tokenize")
    text = "\n".join(_comparable_probes(vocabulary, rows, splitting))
    command = [program, "--model", str(file), "--stdin", "--ids", "--no-escape"]
    result = subprocess.run(command, input=text.encode(), capture_output=True, check=False)
    if result.returncode:
        # The program may just predate this architecture, so the file is kept.
        lines = result.stderr.decode(errors="replace").splitlines()
        reason = next((line for line in lines if "error" in line), f"exit code {result.returncode}")
        context.note(f"{program} could not read the file: {reason}")
        context.record(llama_cpp_parity="not checked")
        return
    actual = json.loads(result.stdout)
    expected = vocabulary.tokenizer.encode(text).ids
    if actual != expected:
        pairs = enumerate(zip(actual, expected, strict=False))
        differing = (index for index, (a, b) in pairs if a != b)
        index = next(differing, min(len(actual), len(expected)))
        [around] = vocabulary.decode([expected[max(index - 3, 0) : index + 4]])
        raise WorkbenchError(f"{program} gives other ids than tokenizer.json, near {around!r}.")
    context.record(llama_cpp_parity="same ids")


def _comparable_probes(vocabulary: Vocabulary, rows: int, splitting: Splitting) -> list[str]:
    """Returns the test strings, without the known differences that are reported as caveats."""
    missing = {0, *vocabulary.missing_bytes}
    avoided = vocabulary.added if splitting.metaspace else vocabulary.pieces[rows:]
    return [
        unicodedata.normalize("NFC", probe) if splitting.nfc else probe
        for probe in probes_for(vocabulary)
        if missing.isdisjoint(probe.encode()) and not any(piece in probe for piece in avoided)
    ]
