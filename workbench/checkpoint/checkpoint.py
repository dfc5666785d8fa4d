"""A source model on disk. It is only ever read."""

import re
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from workbench import stock
from workbench.checkpoint.configs import GENERATION, MODEL, Configs, text_config, with_default_ids
from workbench.checkpoint.tensors import (
    FLOATS,
    INDEX_FILE,
    SINGLE_FILE,
    StoredTensor,
    Table,
    find_tensors,
)
from workbench.errors import WorkbenchError
from workbench.files import Json, read_json
from workbench.source import Source
from workbench.vocab.load import load_vocabulary

if TYPE_CHECKING:
    from workbench.checkpoint.network import Network

EMBEDDING = re.compile(
    r"(^|\.)(embed_tokens|wte|embed_in|word_embeddings|tok_embeddings|embeddings?)\.weight$"
)
HEAD = re.compile(r"(^|\.)(lm_head|embed_out)\.weight$|^output\.weight$")
_OTHER_TABLE = re.compile(r"embed_tokens|lm_head|embed_out|shared_head\.head")
_IN_LAYER = re.compile(r"\.\d+\.")
_CAUSAL = ("ForCausalLM", "LMHeadModel", "ForConditionalGeneration")


class Checkpoint:
    def __init__(self, source: Source, wanted: str = "") -> None:
        self.source = source
        self.folder = source.path
        self.config = read_config(source)
        self.vocabulary = load_vocabulary(self.folder)
        self.tensors = find_tensors(source, wanted)
        self.embedding = self._find_embedding()
        self.rows = self.tensors[self.embedding].shape[0]
        self.head = self._find_own_head()
        """The name of the output matrix, or None when it is tied to the embedding."""
        self.table_names = [name for name in self.tensors if self._is_table(name)]
        """Every tensor with a row for each token."""

    @cached_property
    def configs(self) -> Configs:
        # Code that the source ships is not copied, so nothing may point to it.
        local = ("auto_map", "tokenizer_class", "_name_or_path", "transformers_weights")
        configs = {MODEL: {key: value for key, value in self.config.items() if key not in local}}
        if (self.folder / GENERATION).exists():
            configs[GENERATION] = read_json(self.folder / GENERATION)
        return with_default_ids(configs, self.defaults["config"])

    @cached_property
    def defaults(self) -> Json:
        """What transformers' classes fill in. Asked for late, while its import runs beside us."""
        try:
            return stock.class_defaults(self.folder)
        except stock.StockError as error:
            if "auto_map" in self.config and "trust_remote_code" in str(error):
                raise self._refusal("it needs its own code, which is never run here.") from None
            raise self._refusal(f"stock transformers cannot read config.json. {error}") from None

    @cached_property
    def network(self) -> "Network":
        from workbench.checkpoint.network import Network

        return Network(self)

    def name_for_head(self) -> str:
        """What transformers calls the head of this tied model."""
        if HEAD.search(self.embedding):
            raise self._refusal("its file holds only the head of a tied pair, so it stays tied.")
        return self.network.head_name

    def _refusal(self, reason: str) -> WorkbenchError:
        return WorkbenchError(f"{self.source.root}: {reason}")

    def _find_embedding(self) -> str:
        rows = text_config(self.config).get("vocab_size")
        # Of a tied pair, some files hold only the head.
        name = likeliest(EMBEDDING, self.tensors, rows) or likeliest(HEAD, self.tensors, rows)
        if not name:
            raise self._refusal("none of its tensors is known as a token embedding.")
        if rows not in (None, found := self.tensors[name].shape[0]):
            raise self._refusal(f"config.json says {rows:,} rows, but {name} has {found:,}.")
        return name

    def _find_own_head(self) -> str | None:
        """The tensors decide, since the flag in the config can be wrong."""
        names = [name for name in self.tensors if HEAD.search(name) and name != self.embedding]
        head = min(names, key=len, default=None)
        levels = (self.config, text_config(self.config))
        flags = [level["tie_word_embeddings"] for level in levels if "tie_word_embeddings" in level]
        # With no flag, a class's default decides, and an exact copy comes only from a tied pair.
        may_be_tied = any(flags) or not flags
        if head and may_be_tied and same_values(self.tensors[head], self.tensors[self.embedding]):
            del self.tensors[head]
            return None
        return head

    def _is_table(self, name: str) -> bool:
        tensor = self.tensors[name]
        if name in (self.embedding, self.head) or _OTHER_TABLE.search(name):
            if tensor.shape[:1] == (self.rows,) and tensor.dtype in FLOATS:
                return True
            if self.rows in tensor.shape or "per_layer" in name or name == self.head:
                raise self._refusal(
                    f"{name} ({tensor.dtype}, {list(tensor.shape)}) cannot follow the vocabulary."
                )
        # A width or a count of positions can equal the number of rows by chance.
        sizes = [value for key, value in text_config(self.config).items() if "vocab" not in key]
        if self.rows in tensor.shape and not _IN_LAYER.search(name) and self.rows not in sizes:
            raise self._refusal(f"{name} seems to have an entry for each token, but is unknown.")
        return False


def likeliest(pattern: re.Pattern[str], tensors: dict[str, StoredTensor], rows: int | None) -> str:
    """Of the tensors with such a name, the language model's own. It is empty if there is none."""
    return min(
        filter(pattern.search, tensors),
        key=lambda name: (tensors[name].shape[0] != rows, name.startswith("mtp."), len(name)),
        default="",
    )


def read_config(source: Source) -> Json:
    """It refuses by name what is no plain decoder."""

    def refusal(reason: str) -> WorkbenchError:
        return WorkbenchError(f"{source.root}: {reason}")

    # Even beside whole weights, transformers would load the adapter too.
    if (source.path / "adapter_config.json").exists():
        raise refusal("this is an adapter. Merge it into its base model first.")
    if not (source.path / MODEL).is_file():
        raise refusal("a model is a folder with a config.json, and this is not one.")
    config = read_json(source.path / MODEL)
    if any(level.get("quantization_config") for level in (config, text_config(config))):
        raise refusal("this model is quantized. Start from its unquantized weights.")
    if config.get("transformers_weights", SINGLE_FILE) not in (SINGLE_FILE, INDEX_FILE):
        raise refusal(f"transformers_weights names another file than {SINGLE_FILE}.")
    architecture = (config.get("architectures") or _CAUSAL)[0]
    if config.get("is_encoder_decoder") or not architecture.endswith(_CAUSAL):
        raise refusal(f"{architecture} is not a decoder-only language model.")
    return config


def read_embeddings(source: Source) -> tuple[Table, Table]:
    """A model's input and output rows, which are one object if tied. No other shard is fetched."""
    checkpoint = Checkpoint(source, f"{EMBEDDING.pattern}|{HEAD.pattern}")
    embedding = checkpoint.tensors[checkpoint.embedding].read()
    return embedding, checkpoint.tensors[checkpoint.head].read() if checkpoint.head else embedding


def same_values(one: StoredTensor, other: StoredTensor) -> bool:
    comparable = one.dtype == other.dtype and one.dtype in FLOATS
    return comparable and np.array_equal(one.read().view(np.uint8), other.read().view(np.uint8))
