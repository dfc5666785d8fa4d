"""Holds the parts of a `tokenizer.json` around its vocabulary, from normalizer to decoder."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Self

from workbench.common.files import Json
from workbench.tokenizer.spelling import WORD_MARKER

# The two normalizers of a SentencePiece-style tokenizer that keeps all white space.
PREPEND_MARKER: Json = {"type": "Prepend", "prepend": WORD_MARKER}
MARK_SPACES: Json = {"type": "Replace", "pattern": {"String": " "}, "content": WORD_MARKER}

# Each part of the pipeline can be a Sequence, which lists its members under this key.
_MEMBERS = {
    "normalizer": "normalizers",
    "pre_tokenizer": "pretokenizers",
    "post_processor": "processors",
    "decoder": "decoders",
}


@dataclass(frozen=True)
class Pipeline:
    """A tokenizer's processing stages, each a flat list of `tokenizer.json` components."""

    normalizer: list[Json]
    pre_tokenizer: list[Json]
    post_processor: list[Json]
    decoder: list[Json]
    bpe: Json
    """The model's options: `byte_fallback`, `ignore_merges`, `unk_token` and `fuse_unk`."""

    @classmethod
    def from_json(cls, spec: Json) -> Self:
        """Reads the pipeline from the content of a `tokenizer.json`."""
        model = spec["model"]
        bpe: Json = {
            key: bool(model.get(key)) for key in ("byte_fallback", "ignore_merges", "fuse_unk")
        }
        parts = {part: flatten(spec.get(part), part) for part in _MEMBERS}
        return cls(**parts, bpe=bpe | {"unk_token": model.get("unk_token")})

    def to_json(self, ids: Mapping[str, int]) -> Json:
        """Returns the stages as JSON, with the post-processor's token ids looked up in `ids`."""
        current = replace(self, post_processor=[_with_ids(p, ids) for p in self.post_processor])
        spec: Json = {}
        for part, members in _MEMBERS.items():
            components = getattr(current, part)
            sequence = {"type": "Sequence", members: components}
            spec[part] = sequence if len(components) > 1 else next(iter(components), None)
        return spec

    @property
    def byte_level(self) -> bool:
        """Whether text is mapped to byte characters first, as in GPT-2."""
        return any(component["type"] == "ByteLevel" for component in self.pre_tokenizer)

    @property
    def marks_words(self) -> bool:
        """Whether spaces become `▁`, as in SentencePiece."""
        return any(
            WORD_MARKER in (component.get("content"), component.get("replacement"))
            for component in self.normalizer + self.pre_tokenizer
        )

    def without_prefix(self) -> Self:
        """Returns the pipeline for text inside a document, which gets no leading space."""
        no_prefix: dict[str, Json] = {
            "Metaspace": {"prepend_scheme": "never"},
            "ByteLevel": {"add_prefix_space": False},
        }
        return replace(
            self,
            normalizer=[part for part in self.normalizer if part["type"] != "Prepend"],
            pre_tokenizer=[part | no_prefix.get(part["type"], {}) for part in self.pre_tokenizer],
        )


def flatten(component: Json | None, part: str) -> list[Json]:
    """Returns a stage's components as a list, with nested `Sequence`s expanded."""
    if component is None:
        return []
    if component["type"] == "Sequence":
        return [leaf for member in component[_MEMBERS[part]] for leaf in flatten(member, part)]
    return [component]


def _with_ids(processor: Json, ids: Mapping[str, int]) -> Json:
    processor = deepcopy(processor)
    for special in processor.get("special_tokens", {}).values():
        special["ids"] = [ids[token] for token in special["tokens"]]
    for key in processor.keys() & {"cls", "sep"}:
        processor[key][1] = ids[processor[key][0]]
    return processor
