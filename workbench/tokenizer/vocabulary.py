"""Defines `Vocabulary`, a tokenizer as immutable data."""

import re
from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import itemgetter
from typing import Self

import numpy as np
import orjson
from tokenizers import AddedToken, Tokenizer

from workbench.common.errors import WorkbenchError
from workbench.common.files import Json
from workbench.tokenizer import spelling
from workbench.tokenizer.bpe import Bpe
from workbench.tokenizer.pipeline import Pipeline
from workbench.tokenizer.protocol import Ids, TokenizerModel
from workbench.tokenizer.scripts import scripts_of

_ESCAPED_BYTE = re.compile("([\udc80-\udcff])")
NO_MERGE_SCORE = -1e9
"""The SentencePiece score of a token that no merge produces."""
SPECIAL = {
    "single_word": False,
    "lstrip": False,
    "rstrip": False,
    "normalized": False,
    "special": True,
}
"""The flags of an ordinary special token."""
TOKENIZER_MODELS: dict[str, type[TokenizerModel]] = {Bpe.name: Bpe}


@dataclass(frozen=True, eq=False, repr=False)
class Vocabulary:
    """A tokenizer's tokens, merges, pipeline and special tokens.

    Only `merges` holds ids. The other fields name tokens by spelling, so they survive renumbering.
    """

    pieces: Sequence[str]
    """Every token's spelling, by id."""
    merges: Ids
    """The left, right and result id of each merge, in order of rank. `[merges, 3]`"""
    added: Mapping[str, Mapping[str, bool]]
    """The flags of the tokens that are matched before BPE: special tokens and the like."""
    pipeline: Pipeline
    roles: Mapping[str, str] = field(default_factory=dict)
    """The special tokens by role, such as `{"eos_token": "</s>"}`."""
    chat_templates: Mapping[str, str] = field(default_factory=dict)
    settings: Json = field(default_factory=dict)
    """The remaining settings of `tokenizer_config.json`."""
    model: TokenizerModel = field(default_factory=Bpe)
    """The algorithm that splits a word into pieces."""

    def __len__(self) -> int:
        return len(self.pieces)

    @cached_property
    def ids(self) -> dict[str, int]:
        """The id of each piece."""
        return dict(zip(self.pieces, range(len(self)), strict=True))

    @property
    def added_pieces(self) -> list[str]:
        """The added tokens, in the order of their ids."""
        return sorted(self.added, key=self.ids.__getitem__)

    def role_id(self, role: str) -> int | None:
        """Returns the id of the token with a role such as `eos_token`, if there is one."""
        return self.ids[self.roles[role]] if role in self.roles else None

    @cached_property
    def token_bytes(self) -> list[bytes]:
        """The bytes of each token, by id. Use these to compare tokens across vocabularies."""
        byte_level = self.pipeline.byte_level
        data = self.model.piece_bytes(self.pieces, self.pipeline)
        for piece in self.added:
            if len(piece) > 1 and (byte_level or not piece.startswith(spelling.WORD_MARKER)):
                data[self.ids[piece]] = piece.encode()
        return data

    @cached_property
    def ids_by_bytes(self) -> dict[bytes, int]:
        """The id for each token's bytes. Of `a` and `<0x61>`, `a` wins, as it does in encoding."""
        fallbacks = set(self.byte_ids.values())
        found = {bytes([byte]): id_ for byte, id_ in self.byte_ids.items()}
        return found | {data: i for i, data in enumerate(self.token_bytes) if i not in fallbacks}

    def byte_piece(self, byte: int) -> str:
        """Returns this vocabulary's spelling of one raw byte."""
        if self.pipeline.byte_level:
            return spelling.byte_level_piece(bytes([byte]))
        return spelling.fallback_piece(byte)

    @cached_property
    def byte_ids(self) -> dict[int, int]:
        """The token for each raw byte that has one."""
        pieces = {byte: self.byte_piece(byte) for byte in range(256)}
        return {byte: self.ids[piece] for byte, piece in pieces.items() if piece in self.ids}

    @cached_property
    def fallback_ids(self) -> set[int]:
        """The byte pieces. In byte-level BPE, the ASCII bytes are ordinary text instead."""
        first = 0x80 if self.pipeline.byte_level else 0
        return {id_ for byte, id_ in self.byte_ids.items() if byte >= first}

    @property
    def missing_bytes(self) -> list[int]:
        """Bytes of UTF-8 text that have no token to fall back on."""
        usable = self.pipeline.byte_level or self.pipeline.bpe["byte_fallback"]
        return [byte for byte in spelling.UTF8_BYTES if not (usable and byte in self.byte_ids)]

    @cached_property
    def scripts(self) -> list[frozenset[str]]:
        """The Unicode scripts of each token's letters. Digits and punctuation have none."""
        return list(map(scripts_of, self.token_bytes))

    @cached_property
    def dependencies(self) -> Ids:
        """The tokens needed to produce each token. `[tokens, n]`, -1 for none."""
        return self.model.dependencies(self.pieces, self.merges)

    @property
    def priority(self) -> Ids:
        """All token ids, most useful first by the tokenizer's training. `[tokens]`"""
        return self.model.priority(self.pieces, self.merges)

    @property
    def parents(self) -> Ids:
        """The two tokens that BPE merges last to make each token. `[tokens, 2]`, -1 for none."""
        return self.dependencies if len(self.merges) else np.full((len(self), 2), -1)

    @cached_property
    def merge_ranks(self) -> dict[tuple[int, int], int]:
        """The rank of each pair of ids, best first. Of a repeated merge, the later one counts."""
        left, right = self.merges[:, :2].T.tolist()
        ranks = {pair: rank for rank, pair in enumerate(zip(left, right, strict=True))}
        return ranks if len(ranks) == len(left) else dict(sorted(ranks.items(), key=itemgetter(1)))

    @property
    def piece_scores(self) -> list[float]:
        """Scores under which SentencePiece and llama.cpp merge in this vocabulary's order.

        They join the pair that spells the best-scoring token. A token is only ever made from its
        parents, so its score is minus the rank of their merge.
        """
        ranks = self.merge_ranks
        return [-float(ranks[a, b]) if a >= 0 else NO_MERGE_SCORE for a, b in self.parents.tolist()]

    def copy(self) -> Self:
        """Returns an equal vocabulary that shares no list, dict or tokenizer with this one."""
        return replace(
            self,
            pieces=list(self.pieces),
            merges=self.merges.copy(),
            added={piece: dict(flags) for piece, flags in self.added.items()},
            pipeline=deepcopy(self.pipeline),
            roles=dict(self.roles),
            chat_templates=dict(self.chat_templates),
            settings=deepcopy(self.settings),
            model=deepcopy(self.model),
        )

    def subset(self, ids: Iterable[int]) -> Self:
        """Returns a vocabulary of these tokens in the order given, with every merge among them."""
        kept = list(ids)
        new_ids = np.full(len(self), -1)
        new_ids[kept] = np.arange(len(kept))
        merges = new_ids[self.merges]
        return replace(
            self,
            pieces=[self.pieces[id_] for id_ in kept],
            merges=merges[(merges >= 0).all(axis=1)],
            added={p: flags for p, flags in self.added.items() if new_ids[self.ids[p]] >= 0},
            model=self.model.subset(kept),
        )

    def appended(self, pieces: Iterable[str], merges: Sequence[tuple[str, str]] = ()) -> Self:
        """Returns this vocabulary with the `pieces` that it lacks added at the end.

        `merges` join tokens by their spelling, and rank after all other merges.
        """
        new = [piece for piece in dict.fromkeys(pieces) if piece not in self.ids]
        ids = self.ids | {piece: id_ for id_, piece in enumerate(new, len(self))}
        rows = np.array([(ids[a], ids[b], ids[a + b]) for a, b in merges], np.int64).reshape(-1, 3)
        return replace(
            self,
            pieces=[*self.pieces, *new],
            merges=np.vstack([self.merges, rows]),
            model=self.model.appended(len(new)),
        )

    @cached_property
    def tokenizer_json(self) -> bytes:
        """The content of this vocabulary's `tokenizer.json`."""
        try:
            spec = self.pipeline.to_json(self.ids)
        except KeyError as error:
            raise WorkbenchError(
                f"The post-processor adds {error}, which is not a token."
            ) from None
        # Added tokens are listed in `vocab` too, or loading would renumber them.
        spec["model"] = self.model.to_json(self.pieces, self.merges, self.pipeline)
        added = [{"id": self.ids[p], "content": p, **self.added[p]} for p in self.added_pieces]
        head = {"version": "1.0", "truncation": None, "padding": None}
        return orjson.dumps(head | {"added_tokens": added} | spec)

    @cached_property
    def tokenizer(self) -> Tokenizer:
        """The `tokenizers.Tokenizer` built from `tokenizer_json`."""
        try:
            return Tokenizer.from_buffer(self.tokenizer_json)
        except ValueError as error:
            raise WorkbenchError(
                f"The tokenizers library refuses this tokenizer: {error}"
            ) from None

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """Encodes each text as a separate document, with no BOS or EOS."""
        return _encode(self.tokenizer, texts)

    def decode(self, sequences: Sequence[Sequence[int]]) -> list[str]:
        """Decodes each sequence of ids, keeping special tokens."""
        return list(self.tokenizer.decode_batch(sequences, skip_special_tokens=False))

    def encode_inside(self, texts: Sequence[str]) -> list[list[int]]:
        """Encodes each text as if inside a document: no leading space, and no special tokens."""
        return _encode(self._inside_tokenizer, texts)

    def split(self, text: str) -> list[str]:
        """Pre-tokenizes text inside a document into the parts that no merge can span."""
        tokenizer = self._inside_tokenizer
        if tokenizer.normalizer:
            text = tokenizer.normalizer.normalize_str(text)
        if not tokenizer.pre_tokenizer:
            return [text]
        return [part for part, _ in tokenizer.pre_tokenizer.pre_tokenize_str(text)]

    def encode_bytes(self, fragments: Sequence[bytes]) -> list[list[int]]:
        """Encodes like `encode_inside`, for bytes that may begin or end within a character."""
        texts = [fragment.decode(errors="surrogateescape") for fragment in fragments]
        partial = {index for index, text in enumerate(texts) if _ESCAPED_BYTE.search(text)}
        encoded = self.encode_inside(["" if i in partial else text for i, text in enumerate(texts)])
        for index in partial:
            encoded[index] = self._encode_partial(fragments[index], texts[index])
        return encoded

    def _encode_partial(self, data: bytes, escaped: str) -> list[int]:
        """Encodes invalid UTF-8. `escaped` is `data` decoded with `surrogateescape`."""
        if self.pipeline.byte_level:
            return [t.id for t in self.tokenizer.model.tokenize(spelling.byte_level_piece(data))]
        ids: list[int] = []
        for part in _ESCAPED_BYTE.split(escaped):
            if not _ESCAPED_BYTE.match(part):
                ids += self.encode_inside([part])[0]
                continue
            byte = ord(part) - 0xDC00  # surrogateescape maps a byte to U+DC00 plus its value.
            if byte in self.byte_ids:
                ids.append(self.byte_ids[byte])
        return ids

    @cached_property
    def _inside_tokenizer(self) -> Tokenizer:
        spec = self.pipeline.without_prefix().to_json(self.ids)
        spec["model"] = {"type": "BPE", "vocab": {}, "merges": []}
        tokenizer = Tokenizer.from_buffer(orjson.dumps(spec))
        tokenizer.model = self.tokenizer.model  # Shared, since building it is the slow part.
        plain = [AddedToken(p, **flags) for p, flags in self.added.items() if not flags["special"]]
        tokenizer.add_tokens(plain)
        return tokenizer


def _encode(tokenizer: Tokenizer, texts: Sequence[str]) -> list[list[int]]:
    return [one.ids for one in tokenizer.encode_batch_fast(list(texts), add_special_tokens=False)]
