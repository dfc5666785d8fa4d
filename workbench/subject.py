"""The model under surgery, and the one place where its vocabulary changes."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self, get_args

import numpy as np

from workbench import stock
from workbench.checkpoint.checkpoint import Checkpoint
from workbench.checkpoint.configs import FILTERS, MODEL, Configs, id_settings, set_rows, text_config
from workbench.checkpoint.parts import Part, config_without, name_without_vision, tensors_of
from workbench.checkpoint.renumber import add_stops, renumbered, stop_ids, stop_twins, suppress
from workbench.checkpoint.rows import Fill, combine_rows, fill_with_mean
from workbench.checkpoint.side_files import embedding_prompts
from workbench.checkpoint.tensors import StoredTensor, Table
from workbench.errors import WorkbenchError
from workbench.files import Json
from workbench.source import Source
from workbench.vocab.merges import Ids
from workbench.vocab.statistics import vocabulary_statistics
from workbench.vocab.vocabulary import Vocabulary

if TYPE_CHECKING:
    from torch.nn import Module
    from transformers import PreTrainedModel


@dataclass(frozen=True, eq=False, repr=False)
class Subject:
    """A vocabulary and its tables, on a body that stays on disk.

    It is immutable: a step returns a new one, so that earlier stages can still be scored.
    """

    checkpoint: Checkpoint
    vocabulary: Vocabulary
    origins: Ids
    """For each token, its id in the source model, or -1 if the token or its row is new."""
    edited_tables: Mapping[str, Table] = field(default_factory=dict)
    stand_ins: Mapping[str, Callable[[], Table]] = field(default_factory=dict)
    """See `with_weights`."""
    _configs: Configs | None = None
    added_head: str | None = None
    """The name of the head that `untied` gave to a tied source."""
    dropped_parts: tuple[Part, ...] = ()

    @classmethod
    def load(cls, source: Source | str) -> Self:
        return cls._untouched(Checkpoint(Source.model_validate(source)))

    @classmethod
    def _untouched(cls, checkpoint: Checkpoint) -> Self:
        return cls(checkpoint, checkpoint.vocabulary, np.arange(len(checkpoint.vocabulary)))

    @cached_property
    def source(self) -> Self:
        """The model as it was before any step."""
        return self._untouched(self.checkpoint)

    @property
    def name(self) -> str:
        """The last part of the source's hub name or path."""
        return self.checkpoint.source.name.rpartition("/")[2]

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of every tensor, by its name in the checkpoint."""
        return {name: tensor.shape for name, tensor in self._sized.items()}

    @cached_property
    def _sized(self) -> dict[str, StoredTensor | Table]:
        tensors: dict[str, StoredTensor | Table] = {**self.checkpoint.tensors, **self.edited_tables}
        return {name: tensor for name, tensor in tensors.items() if name not in self._dropped}

    @cached_property
    def _dropped(self) -> set[str]:
        return self._tensors_of(self.dropped_parts)

    @property
    def spare_tensors(self) -> set[str]:
        """Those of the source that text does not need, such as a vision tower's."""
        return self._tensors_of(get_args(Part))

    def _tensors_of(self, parts: Sequence[Part]) -> set[str]:
        names, config = self.checkpoint.tensors, self.checkpoint.config
        return {name for part in parts for name in tensors_of(part, names, config)}

    @property
    def size_bytes(self) -> int:
        return sum(tensor.nbytes for tensor in self._sized.values())

    def saved_name(self, name: str) -> str:
        return name_without_vision(name) if "vision" in self.dropped_parts else name

    def weight(self, name: str) -> Table:
        """A tensor, read-only. One from the source takes memory only while it is held."""
        if name in self.stand_ins:
            return self.stand_ins[name]()
        if name in self.edited_tables:
            return self.edited_tables[name]
        return self.checkpoint.tensors[name].read()

    def with_weights(self, readers: Mapping[str, Callable[[], Table]]) -> Self:
        """The model with other values in these tensors. It can be scored, but not saved."""
        return replace(self, stand_ins=readers)

    @property
    def tables(self) -> dict[str, Table]:
        """Every tensor with a row for each token: the embedding, and any own head or bias."""
        return {name: self.weight(name) for name in self.table_names}

    @property
    def table_names(self) -> list[str]:
        own = (name for name in self.checkpoint.table_names if name not in self._dropped)
        return [*own, *filter(None, [self.added_head])]

    @property
    def head_name(self) -> str:
        """The table that gives the logits. In a tied model, that is the embedding."""
        return self.added_head or self.checkpoint.head or self.embedding_name

    @property
    def embedding_name(self) -> str:
        return self.checkpoint.embedding

    @property
    def embedding(self) -> Table:
        return self.weight(self.embedding_name)

    @property
    def rows(self) -> int:
        """The source may have more rows than tokens, as padding, or fewer."""
        return self._sized[self.embedding_name].shape[0]

    @property
    def text_config(self) -> Json:
        """The source's settings for its language model, with its class's defaults."""
        return text_config(self.checkpoint.defaults["config"])

    @property
    def tied(self) -> bool:
        return self.head_name == self.embedding_name

    @property
    def configs(self) -> Configs:
        """`config.json` and `generation_config.json`, as they would be saved."""
        return self._configs or self.checkpoint.configs

    @property
    def saved_config(self) -> Json:
        """`config.json`, with the row count and the tie flag that the tensors have."""
        config = deepcopy(self.configs[MODEL])
        set_rows(config, self.rows if self.edited_tables else None, tied=self.tied)
        return config

    @property
    def stop_ids(self) -> set[int]:
        return stop_ids(self.configs, self.vocabulary)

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
        return replace(
            self, vocabulary=vocabulary, edited_tables=tables, origins=origins, _configs=configs
        )

    def keeping(self, ids: Iterable[int]) -> Self:
        """The model with these tokens, the needed ones, and all that BPE builds them from."""
        vocabulary = self.vocabulary
        kept = more = {*map(int, ids), *self.needed_tokens()}
        self._check_ids(kept)
        while more := set(vocabulary.parents[list(more)].ravel().tolist()) - kept - {-1}:
            kept = kept | more
        return self.replace_vocabulary(vocabulary.subset(sorted(kept)), [[i] for i in sorted(kept)])

    def with_rows(self, ids: Ids, rows: Mapping[str, Table]) -> Self:
        """The same model, with other rows for these tokens in the tables that `rows` names."""
        own = self._editable()
        tables = dict(own.edited_tables)
        for name, values in rows.items():
            tables[name] = tables[name].copy()
            tables[name][ids] = values.astype(tables[name].dtype)
            tables[name].flags.writeable = False
        origins = own.origins.copy()
        origins[ids] = -1
        return replace(own, edited_tables=tables, origins=origins)

    def untied(self) -> Self:
        """The same model, with a head of its own. It starts as a copy of the embedding."""
        if not self.tied:
            return self
        name, own = self.checkpoint.name_for_head(), self._editable()
        configs = deepcopy(own.configs)
        set_rows(configs[MODEL], own.rows, tied=False)
        tables = {**own.edited_tables, name: own.embedding}
        return replace(own, edited_tables=tables, added_head=name, _configs=configs)

    def padded(self, rows: int) -> Self:
        """The same model with this many rows. `generate` is told never to write the spare ones."""
        own, size = self._editable(), len(self.vocabulary)
        if rows < size:
            raise WorkbenchError(f"{size:,} tokens do not fit into {rows:,} rows.")
        sources = [*([id_] for id_ in range(size)), *[[]] * (rows - size)]
        tables = {n: combine_rows(t[:size], sources, fill_with_mean) for n, t in own.tables.items()}
        configs = deepcopy(own.configs)
        set_rows(configs[MODEL], rows, tied=self.tied)
        suppress(configs, own.vocabulary, set(range(size, rows)))
        return replace(own, edited_tables=tables, _configs=configs)

    def without(self, part: Part) -> Self:
        """The same model without its vision tower or its MTP block, if it has one."""
        if part in self.dropped_parts or not self._tensors_of([part]):
            return self
        config = config_without(part, self.configs[MODEL], self.checkpoint.defaults["config"])
        parts = (*self.dropped_parts, part)
        return replace(self, dropped_parts=parts, _configs=self.configs | {MODEL: config})

    def _editable(self) -> Self:
        """Edited tables have a row for each token."""
        same = [[id_] for id_ in range(len(self.vocabulary))]
        return self if self.edited_tables else self.replace_vocabulary(self.vocabulary, same)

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
            edited_tables={name: _read_only_copy(t) for name, t in self.edited_tables.items()},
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
        chats = stock.render_chats(vocabulary.chat_templates, vocabulary.roles)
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

    def torch_model(self) -> "PreTrainedModel":
        """The frozen model, for forward passes. Stages share one body, so ask before each use."""
        return self.checkpoint.network.become(self)

    def torch_module(self, tensor: str) -> "Module":
        """The module of `torch_model()` that holds one of the body's tensors."""
        return self.checkpoint.network.module_of(tensor)

    @property
    def context_length(self) -> int | None:
        config = text_config(self.checkpoint.config)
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
        tensors = self._sized.values()
        parameters = sum(tensor.size for tensor in tensors)
        in_tables = sum(self._sized[name].size for name in self.table_names)
        return vocabulary_statistics(self.vocabulary) | {
            "rows": self.rows,
            "new_rows": int((self.origins < 0).sum()),
            "parameters": parameters,
            "vocabulary_share": in_tables / parameters,
            "size_bytes": self.size_bytes,
        }


def _read_only_copy(table: Table) -> Table:
    copy = table.copy()
    copy.flags.writeable = False
    return copy


@contextmanager
def isolated(subject: Subject) -> Iterator[Subject]:
    """A copy for a third party's code, so that what it changes in place reaches no other stage."""
    checkpoint = subject.checkpoint.isolated()
    try:
        yield subject.on(checkpoint)
    finally:
        checkpoint.release_network()
