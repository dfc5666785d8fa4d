"""A source model on disk. It is only ever read."""

import re
from copy import copy, deepcopy
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from workbench import stock
from workbench.checkpoint.configs import GENERATION, MODEL, Configs, text_config, with_default_ids
from workbench.checkpoint.id_checks import repair_ids
from workbench.checkpoint.side_files import belongs_to, refuse_foreign_links, side_files
from workbench.checkpoint.tensors import (
    FLOATS,
    INDEX_FILE,
    SINGLE_FILE,
    StoredTensor,
    Table,
    find_tensors,
)
from workbench.errors import WorkbenchError
from workbench.files import Json, Stamp, read_json, stamps
from workbench.source import Source
from workbench.vocab.load import load_vocabulary, tokenizer_files

if TYPE_CHECKING:
    from workbench.checkpoint.network import Network

EMBEDDING = re.compile(
    r"(^|\.)(embed_tokens|wte|embed_in|word_embeddings|tok_embeddings|embeddings?|llm\.embed)\.weight$"
)
HEAD = re.compile(r"(^|\.)(lm_head|embed_out|unembed)\.weight$|^(output|head)\.weight$")
_OTHER_TABLE = re.compile(r"embed_tokens|lm_head|embed_out|shared_head\.head")
_IN_LAYER = re.compile(r"\.\d+\.")
_HASHED_IDS = re.compile(r"ngram_embed|hash_tok|hash_embed")
_MODEL_FILES = (MODEL, GENERATION, "*.safetensors*", "pytorch_model*", "adapter_config.json")
_NOT_PLAIN = ("cpmant", "prophetnet")
"""These have prompt tokens or several streams, and so no single state for each token."""
_CAUSAL = ("ForCausalLM", "LMHeadModel", "ForConditionalGeneration")


class Checkpoint:
    def __init__(self, source: Source, wanted: str = "") -> None:
        self.source = source
        self.folder = source.path
        self.stamps = self._present_stamps()
        """The state of a local model's files when they were first read."""
        self.config = read_config(source)
        refuse_foreign_links(self.folder)
        self.vocabulary = load_vocabulary(self.folder)
        self.tensors = find_tensors(source, wanted)
        self.embedding = self._find_embedding()
        self.rows = self.tensors[self.embedding].shape[0]
        self.head = self._find_own_head()
        """The name of the output matrix, or None when it is tied to the embedding."""
        self.table_names = [name for name in self.tensors if self._is_table(name)]
        """Every tensor with a row for each token."""
        self.fixed_vocabulary = next(filter(None, map(self._pins_vocabulary, self.tensors)), None)
        """Why no step can change this model's tokens or rows, if none can."""
        self._original: Checkpoint | None = None

    @property
    def configs(self) -> Configs:
        return self._repaired_configs[0]

    @property
    def notes(self) -> list[str]:
        """What a saved model does not take over from the source as it is."""
        left_out = [
            f"{file} is left out: it links to a file that is not the model's."
            for file in side_files(self.source)
            if not belongs_to(self.folder, self.folder / file)
        ]
        return self._repaired_configs[1] + left_out

    @cached_property
    def _repaired_configs(self) -> tuple[Configs, list[str]]:
        # Code that the source ships is not copied, so nothing may point to it.
        local = ("auto_map", "tokenizer_class", "_name_or_path", "transformers_weights")
        configs = {MODEL: {key: value for key, value in self.config.items() if key not in local}}
        if (self.folder / GENERATION).exists():
            configs[GENERATION] = read_json(self.folder / GENERATION)
        configs = with_default_ids(configs, self.defaults["config"])
        return configs, repair_ids(configs, self.vocabulary)

    @property
    def runtime(self) -> dict[str, str]:
        """The device and dtype of this model's forward passes. It imports torch."""
        from workbench.checkpoint.device import describe_runtime

        return describe_runtime(self.tensors[self.embedding].dtype)

    def check_unchanged(self) -> None:
        """Raises if the model's files have changed, since a mix of two models would result."""
        if changed := sorted(set(self.stamps) ^ set(self._present_stamps())):
            raise WorkbenchError(f"{changed[0][0]} changed during the run. Run it again.")

    def _present_stamps(self) -> list[Stamp]:
        """A hub snapshot is named by its commit, and never changes."""
        if not self.source.is_local:
            return []
        files = [file for pattern in _MODEL_FILES for file in self.folder.glob(pattern)]
        return stamps(sorted({*files, *tokenizer_files(self.folder)}))

    def isolated(self) -> Self:
        """A copy that shares nothing which could be changed in place, not even the torch model."""
        twin = copy(self)
        twin.release_network()
        for name in vars(twin).keys() & {"config", "defaults", "_repaired_configs"}:
            setattr(twin, name, deepcopy(getattr(self, name)))
        twin.vocabulary = self.vocabulary.copy()
        twin._original = self
        return twin

    def release_network(self) -> None:
        vars(self).pop("network", None)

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

        if self._original:  # One torch model in memory at a time.
            self._original.release_network()
        network = Network(self)
        self.check_unchanged()
        return network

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
        found, head = self.tensors[name].shape[0], likeliest(HEAD, self.tensors, rows)
        # Llama 3.2 Vision can read an image token that its head cannot write.
        reads_more = head and rows and self.tensors[head].shape[0] == rows < found
        if rows not in (None, found) and not reads_more:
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
        named = name in (self.embedding, self.head) or _OTHER_TABLE.search(name)
        return bool(named) and tensor.shape[:1] == (self.rows,) and tensor.dtype in FLOATS

    def _pins_vocabulary(self, name: str) -> str | None:
        """Says how a tensor that is no table depends on token ids, if it does."""
        tensor = self.tensors[name]
        if name in self.table_names:
            return None
        if _HASHED_IDS.search(name):
            return f"{name} is indexed by a hash of token ids, so no token can move"
        if name == "lm_head.dense.weight":
            return "as in RoBERTa, its positions count from the id of its padding token"
        described = f"{name} ({tensor.dtype}, {list(tensor.shape)})"
        per_token = self.rows in tensor.shape
        if name == self.head or (_OTHER_TABLE.search(name) and (per_token or "per_layer" in name)):
            return (
                f"{described} cannot follow the vocabulary, whose embedding has {self.rows:,} rows"
            )
        # A width or a count of positions can equal the number of rows by chance.
        sizes = [value for key, value in text_config(self.config).items() if "vocab" not in key]
        suspect = not _IN_LAYER.search(name) or tensor.dtype not in FLOATS or "embed" in name
        if per_token and suspect and self.rows not in sizes:
            problem = f"{described} seems to have an entry for each token, but is unknown"
            if not _IN_LAYER.search(
                name
            ):  # It may be a head, and then even a score would be wrong.
                raise self._refusal(f"{problem}.")
            return problem
        return None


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
    is_plain = not config.get("is_encoder_decoder") and config.get("model_type") not in _NOT_PLAIN
    if not (is_plain and architecture.endswith(_CAUSAL)):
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
