"""`Subject`: a model as a tokenizer, configs and lazy tensors, any of which a step may change."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, get_args

import numpy as np

from workbench.common.errors import WorkbenchError, did_you_mean
from workbench.common.files import Json
from workbench.common.source import Source
from workbench.model.checkpoint import Checkpoint
from workbench.model.configs import (
    FILTERS,
    MODEL,
    Configs,
    changed_settings,
    id_settings,
    set_rows,
    text_config,
)
from workbench.model.parts import Part, config_without, name_without_vision, tensors_of
from workbench.model.renumber import add_stops, renumbered, stop_ids, stop_twins, suppress
from workbench.model.rows import Fill, combine_rows, fill_with_mean
from workbench.model.side_files import embedding_prompts
from workbench.model.tensors import (
    ArrayTensor,
    LazyTensor,
    StoredTensor,
    Table,
    Tensors,
    short_name,
)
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
    """None while they are the source's, whose defaults take a second to resolve."""

    @classmethod
    def load(cls, source: Source | str, runtime: Runtime | None = None) -> Self:
        """Reads a folder or a hub name. No weights are loaded yet."""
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
        return {name: tensor.shape for name, tensor in self.tensors.items()}

    @property
    def size_bytes(self) -> int:
        return sum(tensor.nbytes for tensor in self.tensors.values())

    def weight(self, name: str) -> Table:
        """A tensor's values, read-only. One from the source takes memory only while it is held."""
        return self.tensors[name].read()

    def with_weights(
        self, changes: Mapping[str, Table | Callable[[], Table] | LazyTensor | None]
    ) -> Self:
        """Replaces, adds or drops any tensors.

        A value is an array, a function that gives one of the present shape, a `LazyTensor` to put
        under this name, or None to drop the tensor. Values are stored in the tensor's dtype.
        """
        tensors = dict(self.tensors)
        for name, change in changes.items():
            if name not in tensors and (change is None or callable(change)):
                raise WorkbenchError(
                    f"The model has no tensor {name}.{did_you_mean(name, tensors)}"
                )
            if change is None:
                del tensors[name]
            elif isinstance(change, LazyTensor):
                tensors[name] = change
            else:
                tensors[name] = tensors.get(name, self.tensors[self.embedding_name]).replaced(
                    change
                )
        return replace(self, tensors=tensors)

    @property
    def spare_tensors(self) -> set[str]:
        """The names of those that text does not need, such as a vision tower's."""
        parts = get_args(Part)
        return {name for part in parts for name in tensors_of(part, self.tensors, self._config)}

    # Tables: the tensors with a row for each token

    @cached_property
    def embedding_name(self) -> str:
        wanted = short_name(self.checkpoint.embedding)
        for name in self.tensors:
            if short_name(name) == wanted:
                return name
        raise WorkbenchError(f"The model has lost its embedding, {self.checkpoint.embedding}.")

    @cached_property
    def head_name(self) -> str:
        """The table that gives the logits. In a tied model, that is the embedding."""
        heads = set(filter(self.checkpoint.kind.head.search, self.tensors)) - {self.embedding_name}
        return min(sorted(heads), key=len, default=self.embedding_name)

    @cached_property
    def table_names(self) -> list[str]:
        known = set(map(short_name, self.checkpoint.table_names))
        added_head = self.head_name if self.checkpoint.head is None else None
        return [name for name in self.tensors if short_name(name) in known or name == added_head]

    @property
    def tables(self) -> dict[str, Table]:
        """The embedding, and any head, head bias or per-layer table of its own."""
        return {name: self.weight(name) for name in self.table_names}

    @property
    def embedding(self) -> Table:
        """`[rows, hidden]`"""
        return self.weight(self.embedding_name)

    @property
    def rows(self) -> int:
        """The source may have more rows than tokens, as padding, or fewer."""
        return self.tensors[self.embedding_name].shape[0]

    @property
    def tied(self) -> bool:
        return self.head_name == self.embedding_name

    @property
    def has_edited_tables(self) -> bool:
        return not all(isinstance(self.tensors[name], StoredTensor) for name in self.table_names)

    # Configs

    @property
    def configs(self) -> Configs:
        """`config.json` and `generation_config.json`, by file name."""
        return self._configs or self.checkpoint.configs

    @property
    def _config(self) -> Json:
        """`config.json`, without the wait for its class's defaults."""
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
        text_config(configs[MODEL]).update(settings)
        return replace(self, _configs=configs)

    @property
    def saved_config(self) -> Json:
        """`config.json`, with the row count and the tie flag that the tensors have."""
        config = deepcopy(self.configs[MODEL])
        set_rows(config, self.rows if self.has_edited_tables else None, tied=self.tied)
        return config

    @property
    def stop_ids(self) -> set[int]:
        return stop_ids(self.configs, self.vocabulary)

    # Changes of the vocabulary

    def replace_vocabulary(
        self,
        vocabulary: Vocabulary,
        sources: Sequence[Sequence[int]],
        fill: Fill = fill_with_mean,
    ) -> Self:
        """The same model with another vocabulary, and with all that depends on it in step.

        In every table, token `i` gets the mean of the present rows `sources[i]`. A token with no
        source gets its row from `fill`. Padding rows are dropped, so they cannot be sampled.
        """
        self._check_change(vocabulary, sources)
        old = self.vocabulary
        rows = min(len(old), self.rows)
        if rows < len(old):  # Gemma 3 has a token beyond its rows.
            sources = [[id_ for id_ in ids if id_ < rows] for ids in sources]
        tables = {name: combine_rows(t[:rows], sources, fill) for name, t in self.tables.items()}

        configs = renumbered(self.configs, old, vocabulary)
        set_rows(configs[MODEL], len(vocabulary), tied=self.tied)
        # transformers writes the usual stop token. An engine that cannot suppress stops at either.
        twins = stop_twins(configs, vocabulary, sources)
        add_stops(configs, vocabulary, twins)
        suppress(configs, vocabulary, twins)
        copied = np.array(
            [
                ids[0] if len(ids) == 1 and old.token_bytes[ids[0]] == data else -1
                for ids, data in zip(sources, vocabulary.token_bytes, strict=True)
            ]
        )
        origins = np.where(copied < 0, -1, self.origins[copied])
        edited = self.with_weights(tables)
        return replace(edited, vocabulary=vocabulary, origins=origins, _configs=configs)

    def keeping(self, ids: Iterable[int]) -> Self:
        """The model with these tokens, the needed ones, and all that BPE builds them from."""
        vocabulary = self.vocabulary
        kept = more = {*map(int, ids), *self.needed_tokens()}
        self._check_ids(kept)
        while more := set(vocabulary.dependencies[list(more)].ravel().tolist()) - kept - {-1}:
            kept = kept | more
        return self.replace_vocabulary(vocabulary.subset(sorted(kept)), [[i] for i in sorted(kept)])

    def with_rows(self, ids: Ids, rows: Mapping[str, Table]) -> Self:
        """Gives these tokens other rows, `[len(ids), ...]`, in the tables that `rows` names."""
        edited = self._with_a_row_per_token()
        tables = {name: edited.weight(name).copy() for name in rows}
        for name, table in tables.items():
            table[ids] = rows[name].astype(table.dtype)
            table.flags.writeable = False
        origins = edited.origins.copy()
        origins[ids] = -1
        return replace(edited.with_weights(tables), origins=origins)

    def untied(self) -> Self:
        """Gives a tied model a head of its own, which starts as a copy of the embedding."""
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
        """Pads the tables to this many rows. `generate` is told never to write the spare ones."""
        edited = self._with_a_row_per_token()
        size = len(self.vocabulary)
        if rows < size:
            raise WorkbenchError(f"{size:,} tokens do not fit into {rows:,} rows.")
        sources = [*([id_] for id_ in range(size)), *[[]] * (rows - size)]
        tables = {
            name: combine_rows(table[:size], sources, fill_with_mean)
            for name, table in edited.tables.items()
        }
        configs = deepcopy(edited.configs)
        set_rows(configs[MODEL], rows, tied=self.tied)
        suppress(configs, edited.vocabulary, set(range(size, rows)))
        return replace(edited.with_weights(tables), _configs=configs)

    def without(self, part: Part) -> Self:
        """Drops the vision tower or the MTP block, if the model has one."""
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
        """A deep copy on another `Checkpoint` of the same model. See `isolated`."""
        return replace(
            self,
            checkpoint=checkpoint,
            vocabulary=self.vocabulary.copy(),
            origins=self.origins.copy(),
            tensors={
                name: tensor.replaced(tensor.read().copy())
                if isinstance(tensor, ArrayTensor)
                else tensor
                for name, tensor in self.tensors.items()
            },
            _configs=deepcopy(self._configs),
        )

    def _check_change(self, vocabulary: Vocabulary, sources: Sequence[Sequence[int]]) -> None:
        self.check_editable()
        if len(sources) != len(vocabulary):
            raise WorkbenchError(f"Got {len(sources):,} sources for {len(vocabulary):,} tokens.")
        if len(vocabulary.ids) != len(vocabulary):
            raise WorkbenchError("The new vocabulary holds a token twice.")
        self._check_ids(id_ for ids in sources for id_ in ids)
        for role, piece in vocabulary.roles.items():
            if piece not in vocabulary.ids:
                raise WorkbenchError(f"The new vocabulary lacks its {role}, {piece!r}.")

    def _check_ids(self, ids: Iterable[int]) -> None:
        size = len(self.vocabulary)
        if (stray := next((id_ for id_ in ids if not 0 <= id_ < size), None)) is not None:
            raise WorkbenchError(f"{stray} is not among the {size:,} present token ids.")

    def needed_tokens(self) -> set[int]:
        """The tokens that no step should drop.

        They spell any text, are special, are named in a config or are written by the chat template.
        """
        vocabulary = self.vocabulary
        chats = transformers_worker.render_chats(vocabulary.chat_templates, vocabulary.roles)
        chats += embedding_prompts(self.checkpoint.folder)
        named = [s.ids for s in id_settings(self.configs) if s.key not in FILTERS]
        needed = {id_ for ids in named + vocabulary.encode(chats) for id_ in ids}
        needed.update(
            vocabulary.byte_ids.values(), map(vocabulary.ids.__getitem__, vocabulary.added)
        )
        # A space is no raw byte in SentencePiece, and without byte fallback no letter is.
        every_letter = bool(vocabulary.missing_bytes)
        needed.update(
            id_
            for id_, piece in enumerate(vocabulary.pieces)
            if (len(piece) == 1 and (every_letter or len(vocabulary.token_bytes[id_]) == 1))
            or piece == vocabulary.pipeline.bpe["unk_token"]
        )
        return {id_ for id_ in needed if id_ < len(vocabulary)}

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
        """The frozen model, for forward passes. Stages may share it, so ask before each use."""
        return self._network().model

    def torch_module(self, tensor: str) -> "Module":
        """The module of `torch_model()` that holds one of the body's tensors."""
        return self._network().module_of(tensor)

    def _network(self) -> "Network":
        return self.checkpoint.networks.activate(self.weights, self.source.weights)

    @property
    def context_length(self) -> int | None:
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
    """A copy for a third party's code, so that what it changes in place reaches no other stage.

    Its `source` has a torch model apart from its own, so a student can change beside its teacher.
    """
    checkpoint = subject.checkpoint.isolated()
    checkpoint.teacher = teacher = subject.checkpoint.isolated()
    try:
        yield subject.on(checkpoint)
    finally:
        checkpoint.release_networks()
        teacher.release_networks()
