"""Declares and validates the options of `export-gguf`."""

from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from workbench import Corpus, Step


class ExportOptions(Step):
    """The fields of `ExportGguf`, in a base class so that `export.py` need not import the step."""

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
    def _lower_case(cls, value: object) -> object:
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
    def _corpus_needs_quantization(self) -> Self:
        if self.corpus and self.type == "f16" and self.embedding_type in (None, "f16"):
            raise ValueError("corpus guides quantization, and f16 quantizes nothing.")
        return self
