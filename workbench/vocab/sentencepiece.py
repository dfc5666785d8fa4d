"""A SentencePiece `.model` file, restated as `tokenizer.json` and its config."""

import base64
import json
from pathlib import Path
from typing import Any

from sentencepiece import SentencePieceProcessor, sentencepiece_model_pb2
from tokenizers.processors import TemplateProcessing

from workbench.errors import WorkbenchError
from workbench.files import Json
from workbench.vocab.pipeline import MARK_SPACES, PREPEND_MARKER
from workbench.vocab.spelling import WORD_MARKER
from workbench.vocab.vocabulary import SPECIAL

_NORMAL, _UNKNOWN, _CONTROL, _USER_DEFINED = 1, 2, 3, 4
_BPE = 2


def read_sentencepiece(path: Path, config: Json) -> tuple[Json, Json]:
    """Gives the tokenizer and its roles. `config` tells whether a BOS or an EOS is added."""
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
        "post_processor": _framing(roles, config),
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


def _framing(roles: dict[str, str], config: Json) -> Json:
    before, after = (
        [roles[role]] if role in roles and config.get(f"add_{role}") else []
        for role in ("bos_token", "eos_token")
    )
    single, second = (" ".join([*before, text, *after]) for text in ("$A", "$B"))
    specials = [(piece, 0) for piece in before + after]  # Their ids are looked up on saving.
    processor = TemplateProcessing(single, f"{single} {second}", specials)
    return dict(json.loads(processor.__getstate__()))


def _merges(scores: dict[str, float]) -> list[tuple[str, str]]:
    """SentencePiece joins any two pieces that spell a third, the best-scoring third first."""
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
        extra_spaces = {"Regex": r"\A +| +\z|(?<= ) +"}
        normalizers.append({"type": "Replace", "pattern": extra_spaces, "content": ""})
    if rules.add_dummy_prefix:
        normalizers.append(PREPEND_MARKER)
    return [*normalizers, MARK_SPACES]
