"""Defines the `export-gguf` step. Start at `export.py` to read the implementation."""

from math import prod
from pathlib import Path
from typing import ClassVar

import workbench
from workbench import Context, Step, hookimpl
from workbench_plugins.export_gguf.options import ExportOptions


class ExportGguf(ExportOptions):
    """Write a quantized GGUF file for llama.cpp.

    This stage is scored with the weights of the file. Later steps see the unquantized ones.
    """

    name: ClassVar[str] = "export-gguf"
    uses_device: ClassVar[bool] = False

    @property
    def runs_model(self) -> bool:
        return self.corpus is not None

    def file_bytes(self, source: "workbench.Subject") -> int:
        """Returns a lower bound on the file's size, without the vocabulary's tables."""
        excluded = {*source.table_names, *source.spare_tensors}
        weights = sum(prod(shape) for name, shape in source.shapes.items() if name not in excluded)
        bits_per_weight = {"f16": 16, "q8_0": 8.5}.get(self.type, 4.5)
        return int(weights * bits_per_weight / 8)

    def check(self, source: "workbench.Subject", vocabulary: "workbench.Vocabulary") -> None:
        """Raises if llama.cpp cannot reproduce the tokenizer, architecture or stop tokens."""
        from workbench_plugins.export_gguf import layout, specials, tokens

        tokens.check_tokens(vocabulary)
        layout.build_layout(source)
        specials.stop_keys(vocabulary, [source.vocabulary.pieces[id_] for id_ in source.stop_ids])

    @classmethod
    def exported(cls, subject: "workbench.Subject", file: Path) -> "workbench.Subject":
        """Returns the model with its matrices dequantized from an exported file."""
        from workbench_plugins.export_gguf.file import read_locations, with_file_weights
        from workbench_plugins.export_gguf.layout import build_layout

        tensors = build_layout(subject).tensors
        return with_file_weights(subject, file, tensors, read_locations(file))

    def run(self, subject: "workbench.Subject", context: Context) -> "workbench.Subject":
        """Writes the file, and returns the model unchanged."""
        from workbench_plugins.export_gguf.export import export

        export(self, subject, context)
        return subject


@hookimpl
def workbench_steps() -> list[type[Step]]:
    """Lists this plugin's steps."""
    return [ExportGguf]
