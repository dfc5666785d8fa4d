"""Converts a SentencePiece `.model` file to `tokenizer.json` and its config, and back."""

import base64
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sentencepiece import SentencePieceProcessor, sentencepiece_model_pb2
from tokenizers.processors import TemplateProcessing

from workbench.common.errors import WorkbenchError
from workbench.common.files import Json
from workbench.tokenizer.pipeline import MARK_SPACES, PREPEND_MARKER
from workbench.tokenizer.spelling import WORD_MARKER
from workbench.tokenizer.vocabulary import NO_MERGE_SCORE, SPECIAL, Vocabulary

# The piece types and the model type, as sentencepiece_model.proto numbers them.
_NORMAL, _UNKNOWN, _CONTROL, _USER_DEFINED, _UNUSED, _BYTE = range(1, 7)
_BPE = 2
_REMOVE_EXTRA_SPACES = {
    "type": "Replace",
    "pattern": {"Regex": r"\A +| +\z|(?<= ) +"},
    "content": "",
}


def read_sentencepiece(path: Path, config: Json) -> tuple[Json, Json]:
    """Returns the content of an equivalent `tokenizer.json`, and the special tokens by role.

    `config` says whether a BOS or an EOS is added.
    """
    try:
        processor = SentencePieceProcessor(model_file=str(path))
    except (OSError, RuntimeError):
        raise WorkbenchError(f"{path}: this is not a SentencePiece model.") from None
    proto = sentencepiece_model_pb2.ModelProto.FromString(processor.serialized_model_proto())
    if proto.trainer_spec.model_type != _BPE:
        kind = proto.trainer_spec.ModelType.Name(proto.trainer_spec.model_type).title()
        raise WorkbenchError(f"{path}: this is a {kind} tokenizer, and only BPE is supported.")

    pieces = [entry.piece for entry in proto.pieces]
    role_ids = {f"{r}_token": getattr(processor, f"{r}_id")() for r in ("bos", "eos", "unk", "pad")}
    roles = {role: pieces[id_] for role, id_ in role_ids.items() if id_ >= 0}
    decoders: list[Json] = [
        {"type": "Replace", "pattern": {"String": WORD_MARKER}, "content": " "},
        {"type": "ByteFallback"},
        {"type": "Fuse"},
    ]
    if proto.normalizer_spec.add_dummy_prefix:
        decoders.append({"type": "Strip", "content": " ", "start": 1, "stop": 0})
    scores = {entry.piece: entry.score for entry in proto.pieces if entry.type == _NORMAL}
    # User-defined letters and runs of spaces become ordinary pieces that merge first. As added
    # tokens, they would get a space after them.
    scores |= {
        entry.piece: len(entry.piece)
        for entry in proto.pieces
        if entry.type == _USER_DEFINED
        and (len(entry.piece) == 1 or not entry.piece.strip(WORD_MARKER))
    }
    spec = {
        "added_tokens": [
            {"id": id_, "content": entry.piece, **SPECIAL, "special": entry.type != _USER_DEFINED}
            for id_, entry in enumerate(proto.pieces)
            if entry.type in (_UNKNOWN, _CONTROL, _USER_DEFINED) and entry.piece not in scores
        ],
        "normalizer": {"type": "Sequence", "normalizers": _normalizers(proto.normalizer_spec)},
        "post_processor": _post_processor(roles, config),
        "decoder": {"type": "Sequence", "decoders": decoders},
        "model": {
            "vocab": {piece: id_ for id_, piece in enumerate(pieces)},
            "merges": _merges(scores),
            "byte_fallback": proto.trainer_spec.byte_fallback,
            "unk_token": roles["unk_token"],
            "fuse_unk": True,
        },
    }
    return spec, roles


def _post_processor(roles: dict[str, str], config: Json) -> Json:
    """Returns the post-processor that adds the BOS and EOS which `config` asks for."""
    before = [roles["bos_token"]] if "bos_token" in roles and config.get("add_bos_token") else []
    after = [roles["eos_token"]] if "eos_token" in roles and config.get("add_eos_token") else []
    single = " ".join([*before, "$A", *after])
    second = " ".join([*before, "$B", *after])
    specials = [(piece, 0) for piece in before + after]  # Their ids are looked up on saving.
    processor = TemplateProcessing(single, f"{single} {second}", specials)
    return dict(json.loads(processor.__getstate__()))


def _merges(scores: dict[str, float]) -> list[tuple[str, str]]:
    """Derives merges: SentencePiece joins any two pieces that spell a third, best score first."""
    return [
        (piece[:cut], piece[cut:])
        for piece in sorted(scores, key=lambda piece: -scores[piece])
        for cut in range(len(piece) - 1, 0, -1)
        if piece[:cut] in scores and piece[cut:] in scores
    ]


def _normalizers(rules: Any) -> list[Json]:
    normalizers: list[Json] = []
    if rules.precompiled_charsmap:
        charsmap = base64.b64encode(rules.precompiled_charsmap).decode()
        normalizers.append({"type": "Precompiled", "precompiled_charsmap": charsmap})
    if rules.remove_extra_whitespaces:
        normalizers.append(_REMOVE_EXTRA_SPACES)
    if rules.add_dummy_prefix:
        normalizers.append(PREPEND_MARKER)
    return [*normalizers, MARK_SPACES]


def sentencepiece_model(vocabulary: Vocabulary, probes: Sequence[str]) -> bytes | None:
    """Returns a serialized `tokenizer.model`, or None if none matches the ids on the probes."""
    if vocabulary.pipeline.byte_level or _unknown_piece(vocabulary) not in vocabulary.ids:
        return None
    data: bytes = _proto(vocabulary).SerializeToString()
    # SentencePiece matches no special token in text, and has no Metaspace rule for a first space.
    plain = [p for p in probes if p[0] != " " and not any(piece in p for piece in vocabulary.added)]
    try:
        ids = SentencePieceProcessor(model_proto=data).encode(plain)
    except RuntimeError:
        return None
    return data if ids == vocabulary.encode(plain) else None


def _proto(vocabulary: Vocabulary) -> Any:
    """Builds the SentencePiece `ModelProto` for a vocabulary."""
    pipeline = vocabulary.pipeline
    proto = sentencepiece_model_pb2.ModelProto()
    trainer = proto.trainer_spec
    rules = proto.normalizer_spec
    trainer.model_type = _BPE
    trainer.vocab_size = len(vocabulary)
    trainer.byte_fallback = pipeline.bpe["byte_fallback"]
    for role in ("bos", "eos", "pad", "unk"):
        if role == "unk":
            piece = _unknown_piece(vocabulary)
        else:
            piece = vocabulary.roles.get(f"{role}_token")
        setattr(trainer, f"{role}_id", vocabulary.ids[piece] if piece else -1)
        if piece:
            setattr(trainer, f"{role}_piece", piece)
    rules.name = "identity"
    rules.add_dummy_prefix = pipeline != pipeline.without_prefix()
    rules.remove_extra_whitespaces = _REMOVE_EXTRA_SPACES in pipeline.normalizer
    for normalizer in pipeline.normalizer:
        if normalizer["type"] == "Precompiled":
            rules.precompiled_charsmap = base64.b64decode(normalizer["precompiled_charsmap"])
    for id_, score in enumerate(vocabulary.piece_scores):
        kind = _piece_type(vocabulary, id_, merged=score != NO_MERGE_SCORE)
        proto.pieces.add(piece=vocabulary.pieces[id_], score=score, type=kind)
    return proto


def _unknown_piece(vocabulary: Vocabulary) -> str | None:
    """Returns the unknown token, which SentencePiece needs even with byte fallback."""
    piece: str | None = vocabulary.pipeline.bpe["unk_token"] or vocabulary.roles.get("unk_token")
    return piece or ("<unk>" if "<unk>" in vocabulary.added else None)


def _piece_type(vocabulary: Vocabulary, id_: int, *, merged: bool) -> int:
    piece = vocabulary.pieces[id_]
    bpe = vocabulary.pipeline.bpe
    if piece == _unknown_piece(vocabulary):
        return _UNKNOWN
    if piece in vocabulary.added:
        return _CONTROL if vocabulary.added[piece]["special"] else _USER_DEFINED
    if bpe["byte_fallback"] and id_ in vocabulary.fallback_ids:
        return _BYTE
    return _NORMAL if merged or len(piece) == 1 else _UNUSED
