"""Asking llama.cpp itself, where it is installed, whether it tokenizes hard text as we do."""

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
    program = shutil.which("llama-tokenize")
    if program is None:
        context.record(llama_cpp_parity="not checked")
        return
    context.progress("comparing with llama-tokenize")
    text = "\n".join(_comparable(vocabulary, rows, splitting))
    command = [program, "--model", str(file), "--stdin", "--ids", "--no-escape"]
    done = subprocess.run(command, input=text.encode(), capture_output=True, check=False)
    if done.returncode:  # It may only be older than this architecture, so the file is kept.
        lines = done.stderr.decode(errors="replace").splitlines()
        reason = next((line for line in lines if "error" in line), f"exit code {done.returncode}")
        context.note(f"{program} could not read the file: {reason}")
        context.record(llama_cpp_parity="not checked")
        return
    theirs = json.loads(done.stdout)
    ours = vocabulary.tokenizer.encode(text).ids
    if theirs != ours:
        pairs = enumerate(zip(theirs, ours, strict=False))
        place = next((place for place, (a, b) in pairs if a != b), min(len(theirs), len(ours)))
        [around] = vocabulary.decode([ours[max(place - 3, 0) : place + 4]])
        raise WorkbenchError(f"{program} gives other ids than tokenizer.json, near {around!r}.")
    context.record(llama_cpp_parity="same ids")


def _comparable(vocabulary: Vocabulary, rows: int, splitting: Splitting) -> list[str]:
    """The probes, less those that show a difference which is reported instead."""
    missing = {0, *vocabulary.missing_bytes}
    avoided = vocabulary.added if splitting.metaspace else vocabulary.pieces[rows:]
    return [
        unicodedata.normalize("NFC", probe) if splitting.nfc else probe
        for probe in probes_for(vocabulary)
        if missing.isdisjoint(probe.encode()) and not any(piece in probe for piece in avoided)
    ]
