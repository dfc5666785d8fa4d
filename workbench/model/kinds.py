"""Describes each supported kind of model as data: its classes and its tensor names."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from workbench.common.files import Json


@dataclass(frozen=True)
class ModelKind:
    """How to recognize one kind of model, and how to find its per-token tensors."""

    name: str
    class_suffixes: tuple[str, ...]
    """The endings of the class names under `architectures` in its configs."""
    unsupported_types: tuple[str, ...]
    class_mappings: tuple[str, ...]
    """The transformers auto mappings in which to look for its class, in order of preference."""
    pipeline_tag: str
    """Its task, for the model card."""
    embedding: re.Pattern[str]
    head: re.Pattern[str]
    other_tables: re.Pattern[str]
    """The three patterns above match the names of tensors with a row for each token."""
    pinning_tensors: Mapping[str, str]
    """Patterns of tensor names that tie a model to its token ids, each with the reason."""

    def matches(self, config: Json) -> bool:
        """Returns whether this `config.json` describes a model of this kind."""
        architecture = (config.get("architectures") or self.class_suffixes)[0]
        unsupported = config.get("model_type") in self.unsupported_types
        is_plain = not (unsupported or config.get("is_encoder_decoder"))
        return is_plain and architecture.endswith(self.class_suffixes)

    @property
    def embedding_or_head(self) -> str:
        """A pattern that matches the name of either tensor."""
        return f"{self.embedding.pattern}|{self.head.pattern}"


DECODER = ModelKind(
    name="decoder-only language model",
    class_suffixes=("ForCausalLM", "LMHeadModel", "ForConditionalGeneration"),
    # These have prompt tokens or several streams, and so no single hidden state for each token.
    unsupported_types=("cpmant", "prophetnet"),
    # Some families with vision have no class for their text alone.
    class_mappings=("MODEL_FOR_CAUSAL_LM_MAPPING", "MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING"),
    pipeline_tag="text-generation",
    embedding=re.compile(
        r"(^|\.)(embed_tokens|wte|embed_in|word_embeddings|tok_embeddings|embeddings?|llm\.embed)"
        r"\.weight$"
    ),
    head=re.compile(r"(^|\.)(lm_head|embed_out|unembed)\.weight$|^(output|head)\.weight$"),
    other_tables=re.compile(r"embed_tokens|lm_head|embed_out|shared_head\.head"),
    pinning_tensors={
        r"ngram_embed|hash_tok|hash_embed": "is indexed by a hash of token ids, so none can move",
        r"^lm_head\.dense\.": "marks a RoBERTa, whose positions count from its padding token's id",
    },
)

KINDS = [DECODER]
