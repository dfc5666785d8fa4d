"""Defines `Subject`, the model that steps change: a tokenizer, configs and lazy tensors."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, get_args

import numpy as np

from workbench.common.errors import WorkbenchError
from workbench.common.files import Json
from workbench.common.source import Source
from workbench.model.checkpoint import Checkpoint
from workbench.model.configs import MODEL, Configs, changed_settings, set_rows, text_config
from workbench.model.edits import Change, checked_settings, edited_tensors
from workbench.model.needed_tokens import find_needed_tokens
from workbench.model.parts import Part, config_without, name_without_vision, tensors_of
from workbench.model.renumber import renumbered, stop_ids, suppress, suppress_stop_copies
from workbench.model.rows import Fill, combine_rows, fill_with_mean, pad_rows
from workbench.model.tensors import (
    ArrayTensor,
    StoredTensor,
    Table,
    Tensors,
    short_name,
)
from workbench.model.vocabulary_change import carried_origins, check_change, with_dependencies
from workbench.model.weights import Weights
from workbench.runtime import transformers_worker
from workbench.runtime.settings import Runtime, active_runtime
from workbench.tokenizer.protocol import Ids
from workbench.tokenizer.statistics import vocabulary_statistics
from workbench.tokenizer.vocabulary import Vocabulary

if TYPE_CHECKING:
    from torch.nn import Module
    from transformers import PreTrainedModel

    from workbench.model.network import Network


@dataclass(frozen=True, eq=False, repr=False)
class Subject:
    """A model. It is immutable: a step returns a new one, so earlier stages can still be scored."""

    checkpoint: Checkpoint
    """The source on disk."""
    vocabulary: Vocabulary
    tensors: Tensors
    """Every tensor, by the name that it is saved under. Those that no step changed stay on disk."""
    origins: Ids
    """For each token, its id in the source model, or -1 if the token or its row is new."""
    _configs: Configs | None = None
    """None while the configs equal the source's, whose defaults take a second to resolve."""

    @classmethod
    def load(cls, source: Source | str, runtime: Runtime | None = None) -> Self:
        """Opens a model from a folder or a hub name, without loading its weights."""
        return cls._of(Checkpoint(Source.model_validate(source), runtime or active_runtime()))

    @classmethod
    def _of(cls, checkpoint: Checkpoint) -> Self:
        origins = np.arange(len(checkpoint.vocabulary))
        return cls(checkpoint, checkpoint.vocabulary, dict(checkpoint.tensors), origins)

    @cached_property
    def source(self) -> Self:
        """The model as it was before any step."""
        return self._of(self.checkpoint.teacher or self.checkpoint)

    @property
    def name(self) -> str:
        """The last part of the source's hub name or path."""
        return self.checkpoint.source.name.rpartition("/")[2]

    # Tensors

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of each tensor, by name."""
        return {name: tensor.shape for name, tensor in self.tensors.items()}

    @property
    def size_bytes(self) -> int:
        """The size of all tensors as they would be saved."""
        return sum(tensor.nbytes for tensor in self.tensors.values())

    def weight(self, name: str) -> Table:
        """Returns a tensor's values, read-only. An unchanged tensor is memory-mapped."""
        return self.tensors[name].read()

    def with_weights(self, changes: Mapping[str, Change]) -> Self:
        """Replaces, adds or drops any tensors.

        A value is an array, a function that gives one of the present shape, a `LazyTensor` to put
        under this name, or None to drop the tensor. Values are stored in the tensor's dtype.
        """
        return replace(self, tensors=edited_tensors(self.tensors, changes, self.embedding_name))

    @property
    def spare_tensors(self) -> set[str]:
        """The names of the tensors that text does not need, such as a vision tower's."""
        parts = get_args(Part)
        return {name for part in parts for name in tensors_of(part, self.tensors, self._config)}

    # Tables: the tensors with a row for each token

    @cached_property
    def embedding_name(self) -> str:
        """The name of the input embedding."""
        wanted = short_name(self.checkpoint.embedding)
        for name in self.tensors:
            if short_name(name) == wanted:
                return name
        raise WorkbenchError(f"The model has lost its embedding, {self.checkpoint.embedding}.")

    @cached_property
    def head_name(self) -> str:
        """The name of the table that gives the logits. In a tied model, the embedding's."""
        heads = set(filter(self.checkpoint.kind.head.search, self.tensors)) - {self.embedding_name}
        return min(sorted(heads), key=len, default=self.embedding_name)

    @cached_property
    def table_names(self) -> list[str]:
        """The names of all tensors with a row for each token."""
        known = set(map(short_name, self.checkpoint.table_names))
        added_head = self.head_name if self.checkpoint.head is None else None
        return [name for name in self.tensors if short_name(name) in known or name == added_head]

    @property
    def tables(self) -> dict[str, Table]:
        """The values of the embedding, and of any untied head, head bias or per-layer table."""
        return {name: self.weight(name) for name in self.table_names}

    @property
    def embedding(self) -> Table:
        """The input embedding. `[rows, hidden]`"""
        return self.weight(self.embedding_name)

    @property
    def rows(self) -> int:
        """The embedding's row count. A source may have more rows than tokens, or fewer."""
        return self.tensors[self.embedding_name].shape[0]

    @property
    def tied(self) -> bool:
        """Whether the embedding also serves as the head."""
        return self.head_name == self.embedding_name

    @property
    def has_edited_tables(self) -> bool:
        """Whether a step has replaced any table."""
        return not all(isinstance(self.tensors[name], StoredTensor) for name in self.table_names)

    # Configs

    @property
    def configs(self) -> Configs:
        """`config.json` and `generation_config.json`, by file name."""
        return self._configs or self.checkpoint.configs

    @property
    def _config(self) -> Json:
        """`config.json`, without waiting for transformers to resolve its defaults."""
        return self._configs[MODEL] if self._configs else self.checkpoint.config

    @cached_property
    def text_config(self) -> Json:
        """The language model's settings, with its class's defaults."""
        if self.weights.changed_settings:
            return text_config(transformers_worker.resolved_config(self.saved_config))
        return text_config(self.checkpoint.defaults["config"])

    def with_config(self, **settings: Any) -> Self:
        """Changes settings of the language model in `config.json`, such as `num_hidden_layers`."""
        configs = deepcopy(self.configs)
        known = self.text_config.keys() | text_config(self._config).keys()
        text_config(configs[MODEL]).update(checked_settings(settings, known))
        return replace(self, _configs=configs)

    @property
    def saved_config(self) -> Json:
        """`config.json`, with the row count and the tie flag that the tensors have."""
        config = deepcopy(self.configs[MODEL])
        set_rows(config, self.rows if self.has_edited_tables else None, tied=self.tied)
        return config

    @property
    def stop_ids(self) -> set[int]:
        """The ids at which `generate` stops."""
        return stop_ids(self.configs, self.vocabulary)

    # Changes of the vocabulary

    def replace_vocabulary(
        self,
        vocabulary: Vocabulary,
        sources: Sequence[Sequence[int]],
        fill: Fill = fill_with_mean,
    ) -> Self:
        """Returns the model with another vocabulary, and with tables and configs to match.

        In every table, token `i` gets the mean of the current rows `sources[i]`. A token with no
        source gets its row from `fill`. Padding rows are dropped, so they cannot be sampled.
        """
        self.check_editable()
        old = self.vocabulary
        check_change(old, vocabulary, sources)
        rows = min(len(old), self.rows)
        if rows < len(old):  # Gemma 3 has a token beyond its rows.
            sources = [[id_ for id_ in ids if id_ < rows] for ids in sources]
        tables = {name: combine_rows(t[:rows], sources, fill) for name, t in self.tables.items()}

        configs = renumbered(self.configs, old, vocabulary)
        set_rows(configs[MODEL], len(vocabulary), tied=self.tied)
        suppress_stop_copies(configs, vocabulary, sources)
        origins = carried_origins(self.origins, old, vocabulary, sources)
        edited = self.with_weights(tables)
        return replace(edited, vocabulary=vocabulary, origins=origins, _configs=configs)

    def keeping(self, ids: Iterable[int]) -> Self:
        """Prunes the model to these tokens, the needed ones, and all that they are merged from."""
        kept = with_dependencies(self.vocabulary, {*map(int, ids), *self.needed_tokens()})
        return self.replace_vocabulary(self.vocabulary.subset(kept), [[id_] for id_ in kept])

    def with_rows(self, ids: Ids, rows: Mapping[str, Table]) -> Self:
        """Replaces these tokens' rows in the tables that `rows` names. `[len(ids), ...]`"""
        edited = self._with_a_row_per_token()
        tables = {name: edited.weight(name).copy() for name in rows}
        for name, table in tables.items():
            table[ids] = rows[name].astype(table.dtype)
            table.flags.writeable = False
        origins = edited.origins.copy()
        origins[ids] = -1
        return replace(edited.with_weights(tables), origins=origins)

    def untied(self) -> Self:
        """Gives a tied model a separate head, which starts as a copy of the embedding."""
        if not self.tied:
            return self
        if self.checkpoint.kind.head.search(self.embedding_name):
            raise WorkbenchError(
                f"{self.name} holds only the head of a tied pair, so it stays tied."
            )
        edited = self._with_a_row_per_token()
        configs = deepcopy(edited.configs)
        set_rows(configs[MODEL], edited.rows, tied=False)
        head = {edited._network().head_name: edited.embedding}
        return replace(edited.with_weights(head), _configs=configs)

    def padded(self, rows: int) -> Self:
        """Pads the tables to this many rows, and suppresses the padding ids in `generate`."""
        edited = self._with_a_row_per_token()
        size = len(self.vocabulary)
        if rows < size:
            raise WorkbenchError(f"{size:,} tokens do not fit into {rows:,} rows.")
        tables = {name: pad_rows(table[:size], rows) for name, table in edited.tables.items()}
        configs = deepcopy(edited.configs)
        set_rows(configs[MODEL], rows, tied=self.tied)
        suppress(configs, edited.vocabulary, set(range(size, rows)))
        return replace(edited.with_weights(tables), _configs=configs)

    def without(self, part: Part) -> Self:
        """Drops the vision tower or the multi-token prediction (MTP) block, if there is one."""
        if not (dropped := tensors_of(part, self.tensors, self._config)):
            return self
        tensors = self.with_weights(dict.fromkeys(dropped)).tensors
        if part == "vision":
            tensors = {name_without_vision(name): tensor for name, tensor in tensors.items()}
        config = config_without(part, self.configs[MODEL], self.checkpoint.defaults["config"])
        return replace(self, tensors=tensors, _configs=self.configs | {MODEL: config})

    def _with_a_row_per_token(self) -> Self:
        if self.has_edited_tables:
            return self
        unchanged = [[id_] for id_ in range(len(self.vocabulary))]
        return self.replace_vocabulary(self.vocabulary, unchanged)

    def check_editable(self) -> None:
        """Raises if this model's tokens or rows cannot change. Call it from `Step.check`."""
        if reason := self.checkpoint.fixed_vocabulary:
            raise WorkbenchError(f"The vocabulary of {self.name} cannot be changed: {reason}.")

    def on(self, checkpoint: Checkpoint) -> Self:
        """Returns a deep copy bound to another `Checkpoint` of the same model. See `isolated`."""
        tensors = dict(self.tensors)
        for name, tensor in self.tensors.items():
            if isinstance(tensor, ArrayTensor):
                tensors[name] = tensor.replaced(tensor.read().copy())
        return replace(
            self,
            checkpoint=checkpoint,
            vocabulary=self.vocabulary.copy(),
            origins=self.origins.copy(),
            tensors=tensors,
            _configs=deepcopy(self._configs),
        )

    def needed_tokens(self) -> set[int]:
        """Returns the tokens that no step should drop, such as bytes and special tokens."""
        return find_needed_tokens(self.vocabulary, self.configs, self.checkpoint.folder)

    # Forward passes

    @cached_property
    def weights(self) -> Weights:
        """The tensors and the architecture, as the writer and torch take them."""
        source = self.checkpoint
        weights = Weights(
            self.tensors,
            self.embedding_name,
            self.head_name,
            self.table_names,
            self.spare_tensors,
            source.tensors[source.embedding].dtype,
        )
        if self._configs is None and self.tensors == source.tensors:
            return weights
        defaults = source.defaults["config"]
        changed = changed_settings(source.configs[MODEL], self.configs[MODEL], defaults)
        return replace(weights, config=self.saved_config, changed_settings=changed)

    @property
    def has_source_body(self) -> bool:
        """Whether it differs from the source only in its vocabulary and tables."""
        source = self.source.weights
        return self.weights.same_architecture(source) and self.weights.body == source.body

    def torch_model(self) -> "PreTrainedModel":
        """Returns the frozen torch model. Stages may share it, so call this before each use."""
        return self._network().model

    def torch_module(self, tensor: str) -> "Module":
        """Returns the module of `torch_model()` that holds one of the body's tensors."""
        return self._network().module_of(tensor)

    def _network(self) -> "Network":
        return self.checkpoint.networks.activate(self.weights, self.source.weights)

    @property
    def context_length(self) -> int | None:
        """The longest sequence that the config allows, if it names a limit."""
        config = text_config(self._config)
        keys = ("max_position_embeddings", "n_positions", "max_seq_len")
        return next((config[key] for key in keys if config.get(key)), None)

    @property
    def start_id(self) -> int:
        """The token that comes before a scored document: BOS, or EOS where there is none."""
        for id_ in map(self.vocabulary.role_id, ("bos_token", "eos_token")):
            if id_ is not None:
                return id_
        if not self.stop_ids:
            raise WorkbenchError(f"{self.checkpoint.source.name} has no BOS or EOS to score after.")
        return min(self.stop_ids)

    def statistics(self) -> Json:
        """Returns the vocabulary's statistics and the model's size."""
        parameters = sum(tensor.size for tensor in self.tensors.values())
        in_tables = sum(self.tensors[name].size for name in self.table_names)
        return vocabulary_statistics(self.vocabulary) | {
            "rows": self.rows,
            "new_rows": int((self.origins < 0).sum()),
            "parameters": parameters,
            "vocabulary_share": in_tables / parameters,
            "size_bytes": self.size_bytes,
        }


@contextmanager
def isolated(subject: Subject) -> Iterator[Subject]:
    """Yields a copy for third-party code, so that in-place changes reach no other stage.

    Its `source` has a separate torch model, so a student can train beside its teacher.
    """
    checkpoint = subject.checkpoint.isolated()
    checkpoint.teacher = teacher = subject.checkpoint.isolated()
    try:
        yield subject.on(checkpoint)
    finally:
        checkpoint.release_networks()
        teacher.release_networks()
