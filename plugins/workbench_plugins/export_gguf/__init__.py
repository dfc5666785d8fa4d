"""The `export-gguf` step: its options. `export.py` is the way through the rest."""

from math import prod
from pathlib import Path
from typing import ClassVar, Literal, Self

from pydantic import Field, field_validator, model_validator

import workbench
from workbench import Context, Corpus, Step, hookimpl


class ExportGguf(Step):
    """Write a quantized GGUF file for llama.cpp.

    This stage is scored with the weights of the file. Later steps see the unquantized ones.
    """

    name: ClassVar[str] = "export-gguf"
    uses_device: ClassVar[bool] = False

    type: Literal["q4_k_m", "q4_0", "iq4_nl", "q8_0", "f16"] = Field(
        default="q4_k_m", description="The mix of tensor types, as in llama-quantize."
    )
    embedding_type: (
        Literal["q4_k_m", "q4_k", "q4_0", "iq4_nl", "q5_k", "q5_0", "q6_k", "q8_0", "f16"] | None
    ) = Field(default=None, description="The embedding's type. By default, the mix decides.")
    corpus: Corpus | None = Field(
        default=None, description="Text that shows which weights matter most."
    )
    tokens: int = Field(default=8192, gt=1, description="How many tokens of the corpus to run.")
    file: str | None = Field(
        default=None, description="The file's name in the run folder. By default, MODEL-TYPE.gguf."
    )

    @field_validator("type", "embedding_type", mode="before")
    @classmethod
    def _any_case(cls, value: object) -> object:
        return value.lower() if isinstance(value, str) else value

    @field_validator("file")
    @classmethod
    def _plain_name(cls, name: str | None) -> str | None:
        if name is None:
            return None
        if not name or name.startswith(".") or set(name) & set("/\\\0"):
            raise ValueError("Give a plain name. The file goes into the run folder.")
        return name if name.lower().endswith(".gguf") else f"{name}.gguf"

    @model_validator(mode="after")
    def _has_something_to_weight(self) -> Self:
        if self.corpus and self.type == "f16" and self.embedding_type in (None, "f16"):
            raise ValueError("corpus guides quantization, and f16 quantizes nothing.")
        return self

    @property
    def runs_model(self) -> bool:
        return self.corpus is not None

    def file_bytes(self, source: "workbench.Subject") -> int:
        others = {*source.table_names, *source.spare_tensors}
        weights = sum(prod(shape) for name, shape in source.shapes.items() if name not in others)
        return int(weights * {"f16": 16, "q8_0": 8.5}.get(self.type, 4.5) / 8)

    def check(self, source: "workbench.Subject", vocabulary: "workbench.Vocabulary") -> None:
        from workbench_plugins.export_gguf import layout, specials, tokens

        tokens.check_tokens(vocabulary)
        layout.lay_out(source)
        specials.stop_keys(vocabulary, [source.vocabulary.pieces[id_] for id_ in source.stop_ids])

    @classmethod
    def exported(cls, subject: "workbench.Subject", file: Path) -> "workbench.Subject":
        from workbench_plugins.export_gguf.file import read_places, with_file_weights
        from workbench_plugins.export_gguf.layout import lay_out

        tensors = lay_out(subject).tensors
        return with_file_weights(subject, file, tensors, read_places(file))

    def run(self, subject: "workbench.Subject", context: Context) -> "workbench.Subject":
        from workbench_plugins.export_gguf.export import export

        export(self, subject, context)
        return subject


@hookimpl
def workbench_steps() -> list[type[Step]]:
    return [ExportGguf]
