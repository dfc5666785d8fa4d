"""`Checkpoint`: reads a source model's config, tokenizer and tensor index. It never writes."""

import re
from copy import copy, deepcopy
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from workbench.common.errors import WorkbenchError
from workbench.common.files import Json, Stamp, read_json, stamps
from workbench.common.helper_process import RemoteError
from workbench.common.source import Source
from workbench.model.configs import GENERATION, MODEL, Configs, text_config, with_default_ids
from workbench.model.id_checks import repair_ids
from workbench.model.kinds import KINDS, ModelKind
from workbench.model.side_files import PROMPTS, belongs_to, refuse_foreign_links, side_files
from workbench.model.tensors import (
    FLOATS,
    INDEX_FILE,
    SINGLE_FILE,
    LazyTensor,
    Table,
    Tensors,
    find_tensors,
)
from workbench.runtime import transformers_worker
from workbench.runtime.settings import Runtime, active_runtime
from workbench.tokenizer.load import load_vocabulary, tokenizer_files

if TYPE_CHECKING:
    from workbench.model.network import Networks

_IN_LAYER = re.compile(r"\.\d+\.")
_MODEL_FILES = (
    MODEL,
    GENERATION,
    PROMPTS,
    "*.safetensors*",
    "pytorch_model*",
    "adapter_config.json",
)


class Checkpoint:
    """A model on disk, and which of its tensors have a row for each token."""

    def __init__(self, source: Source, runtime: Runtime, *, tables_only: bool = False) -> None:
        """With `tables_only`, only the shards that hold the embedding or the head are fetched."""
        self.source = source
        self.runtime = runtime
        self.folder = source.path
        self.stamps = self._present_stamps()
        """The state of a local model's files when they were first read."""
        self.config, self.kind = read_config(source)
        refuse_foreign_links(self.folder)
        self.vocabulary = load_vocabulary(self.folder)
        self.tensors = find_tensors(source, self.kind.embedding_or_head if tables_only else "")
        self.embedding = self._find_embedding()
        self.rows = self.tensors[self.embedding].shape[0]
        self.head = self._find_untied_head()
        """The name of the output matrix, or None when it is tied to the embedding."""
        self.table_names = [name for name in self.tensors if self._is_table(name)]
        """Every tensor with a row for each token."""
        self.fixed_vocabulary = next(filter(None, map(self._pins_vocabulary, self.tensors)), None)
        """Why no step can change this model's tokens or rows, if none can."""
        self._original: Checkpoint | None = None
        self.teacher: Checkpoint | None = None
        """In an isolated copy, another copy that serves as `Subject.source`."""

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

    def describe_runtime(self) -> dict[str, str]:
        """The device and dtype of this model's forward passes. It imports torch."""
        from workbench.runtime.device import describe_runtime

        return describe_runtime(self.tensors[self.embedding].dtype, self.runtime)

    def check_unchanged(self) -> None:
        """Raises if the model's files have changed, since a mix of two models would result."""
        if changed := sorted(set(self.stamps) ^ set(self._present_stamps())):
            raise WorkbenchError(f"{changed[0][0]} changed during the run. Run it again.")

    def _present_stamps(self) -> list[Stamp]:
        """Sizes and dates of the model's files. A hub snapshot never changes, and has none."""
        if not self.source.is_local:
            return []
        files = [file for pattern in _MODEL_FILES for file in self.folder.glob(pattern)]
        return stamps(sorted({*files, *tokenizer_files(self.folder)}))

    def isolated(self) -> Self:
        """A copy that shares nothing which could be changed in place, not even the torch model."""
        duplicate = copy(self)
        duplicate.release_networks()
        for name in vars(duplicate).keys() & {"config", "defaults", "_repaired_configs"}:
            setattr(duplicate, name, deepcopy(getattr(self, name)))
        duplicate.vocabulary = self.vocabulary.copy()
        duplicate._original = self
        return duplicate

    def release_networks(self) -> None:
        """Frees the torch models. They are loaded again when needed."""
        vars(self).pop("networks", None)

    @cached_property
    def defaults(self) -> Json:
        """What transformers' classes fill in. Asked for late, while its import runs beside us."""
        try:
            return transformers_worker.class_defaults(self.folder)
        except RemoteError as error:
            if "auto_map" in self.config and "trust_remote_code" in str(error):
                raise self._refusal("it needs its own code, which is never run here.") from None
            raise self._refusal(f"stock transformers cannot read config.json. {error}") from None

    @cached_property
    def networks(self) -> "Networks":
        """The torch models of this source and of what steps make of it. It imports torch."""
        from workbench.model.network import Networks

        if self._original:  # Its torch model would only take memory meanwhile.
            self._original.release_networks()
        return Networks(self.source, self.kind, self.runtime, self.check_unchanged)

    def _refusal(self, reason: str) -> WorkbenchError:
        return WorkbenchError(f"{self.source.root}: {reason}")

    def _find_embedding(self) -> str:
        rows = text_config(self.config).get("vocab_size")
        # Of a tied pair, some files hold only the head.
        name = likeliest(self.kind.embedding, self.tensors, rows) or likeliest(
            self.kind.head, self.tensors, rows
        )
        if not name:
            raise self._refusal("none of its tensors is known as a token embedding.")
        found = self.tensors[name].shape[0]
        head = likeliest(self.kind.head, self.tensors, rows)
        # Llama 3.2 Vision can read an image token that its head cannot write.
        reads_more = head and rows and self.tensors[head].shape[0] == rows < found
        if rows not in (None, found) and not reads_more:
            raise self._refusal(f"config.json says {rows:,} rows, but {name} has {found:,}.")
        return name

    def _find_untied_head(self) -> str | None:
        """Names an untied head. The tensors decide, since the config's tie flag can be wrong."""
        names = [
            name for name in self.tensors if self.kind.head.search(name) and name != self.embedding
        ]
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
        named = name in (self.embedding, self.head) or self.kind.other_tables.search(name)
        return bool(named) and tensor.shape[:1] == (self.rows,) and tensor.dtype in FLOATS

    def _pins_vocabulary(self, name: str) -> str | None:
        """Says how a tensor that is no table depends on token ids, if it does."""
        tensor = self.tensors[name]
        if name in self.table_names:
            return None
        for pattern, reason in self.kind.pinning_tensors.items():
            if re.search(pattern, name):
                return f"{name} {reason}"
        described = f"{name} ({tensor.dtype}, {list(tensor.shape)})"
        per_token = self.rows in tensor.shape
        if name == self.head or (
            self.kind.other_tables.search(name) and (per_token or "per_layer" in name)
        ):
            return (
                f"{described} cannot follow the vocabulary, whose embedding has {self.rows:,} rows"
            )
        # A width or a count of positions can equal the number of rows by chance.
        sizes = [value for key, value in text_config(self.config).items() if "vocab" not in key]
        suspect = not _IN_LAYER.search(name) or tensor.dtype not in FLOATS or "embed" in name
        if per_token and suspect and self.rows not in sizes:
            problem = f"{described} seems to have an entry for each token, but is unknown"
            # Outside the layers it may be a head, and then even a score would be wrong.
            if not _IN_LAYER.search(name):
                raise self._refusal(f"{problem}.")
            return problem
        return None


def likeliest(pattern: re.Pattern[str], tensors: Tensors, rows: int | None) -> str:
    """Of the tensors with such a name, the language model's own. It is empty if there is none."""
    return min(
        filter(pattern.search, tensors),
        key=lambda name: (tensors[name].shape[0] != rows, name.startswith("mtp."), len(name)),
        default="",
    )


def read_config(source: Source) -> tuple[Json, ModelKind]:
    """Reads `config.json`, and refuses by name a model that the workbench cannot handle."""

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
    for kind in KINDS:
        if kind.matches(config):
            return config, kind
    architecture = (config.get("architectures") or [config.get("model_type")])[0]
    raise refusal(f"{architecture} is not a {' or '.join(kind.name for kind in KINDS)}.")


def read_embeddings(source: Source) -> tuple[Table, Table]:
    """Gives a model's input and output rows, one array if tied. No other shard is fetched."""
    checkpoint = Checkpoint(source, active_runtime(), tables_only=True)
    embedding = checkpoint.tensors[checkpoint.embedding].read()
    return embedding, checkpoint.tensors[checkpoint.head].read() if checkpoint.head else embedding


def same_values(one: LazyTensor, other: LazyTensor) -> bool:
    comparable = one.dtype == other.dtype and one.dtype in FLOATS
    return comparable and np.array_equal(one.read().view(np.uint8), other.read().view(np.uint8))
