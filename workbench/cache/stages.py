"""A step's result in the cache: the model after it, and what it said."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from workbench.cache import store
from workbench.checkpoint.tensors import FLOATS, Table
from workbench.events import Event, parse_event
from workbench.files import Json
from workbench.step import Explanation
from workbench.subject import Subject
from workbench.vocab.pipeline import Pipeline
from workbench.vocab.vocabulary import Vocabulary

_DTYPES = {np.dtype(dtype).name: dtype for dtype in FLOATS.values()}


@dataclass(frozen=True)
class Result:
    subject: Subject
    events: list[Event]
    whole: bool
    """False for a step that also wrote a file or had another model scored. It must run again."""


def save(key: str, before: Subject, result: Result, explanation: Explanation) -> None:
    told = {"events": [event.model_dump_json() for event in result.events], "whole": result.whole}
    arrays = {"told": _pack(told), "explanation": _pack(explanation)}
    store.write(key, arrays if result.subject is before else arrays | pack_model(result.subject))


def load(key: str, before: Subject) -> Result | None:
    if (arrays := store.read(key)) is None:
        return None
    subject = unpack_model(arrays, before) if "model" in arrays else before
    told = _unpack(arrays["told"])
    return Result(subject, [parse_event(e.encode()) for e in told["events"]], told["whole"])


def pack_model(subject: Subject) -> dict[str, Table]:
    """All in which it differs from its source."""
    vocabulary, tables = subject.vocabulary, subject.edited_tables
    fields = ("pieces", "added", "roles", "chat_templates", "settings")
    spec = {name: getattr(vocabulary, name) for name in fields}
    model = {
        "configs": subject.configs,
        "added_head": subject.added_head,
        "dropped_parts": subject.dropped_parts,
        "dtypes": {name: table.dtype.name for name, table in tables.items()},
    }
    return {
        "vocabulary": _pack(spec | {"pipeline": asdict(vocabulary.pipeline)}),
        "merges": vocabulary.merges,
        "origins": subject.origins,
        "model": _pack(model),
        **{f"table {n}": np.ascontiguousarray(t).view(np.uint8) for n, t in tables.items()},
    }


def unpack_model(arrays: dict[str, Table], before: Subject) -> Subject:
    model = _unpack(arrays["model"])
    tables = {n: arrays[f"table {n}"].view(_DTYPES[t]) for n, t in model["dtypes"].items()}
    for table in tables.values():
        table.flags.writeable = False
    return Subject(
        before.checkpoint,
        _vocabulary(arrays),
        arrays["origins"],
        tables,
        _configs=model["configs"],
        added_head=model["added_head"],
        dropped_parts=tuple(model["dropped_parts"]),
    )


def load_last(keys: Sequence[str], base: Subject) -> Subject | None:
    """The model after all these steps. Only the last that changed it is read."""
    for key in reversed(keys):
        result = load(key, base)
        if result is None or result.subject is not base:
            return result.subject if result else None
    return base


def load_tokens(key: str, before: Vocabulary) -> tuple[Vocabulary, Explanation] | None:
    """A stage's vocabulary and its step's explanation, without reading any table."""
    if (told := store.read(key, ["explanation"])) is None:
        return None
    arrays = store.read(key, ["vocabulary", "merges"])
    return _vocabulary(arrays) if arrays else before, _unpack(told["explanation"])


def _vocabulary(arrays: dict[str, Table]) -> Vocabulary:
    spec = _unpack(arrays["vocabulary"])
    spec["pipeline"] = Pipeline(**spec["pipeline"])
    return Vocabulary(**spec, merges=arrays["merges"])


def _pack(value: Json) -> Table:
    return np.frombuffer(json.dumps(value, default=_plain).encode(), np.uint8)


def _plain(value: Any) -> Any:
    """A plugin may build a vocabulary from any kind of mapping or sequence."""
    return dict(value) if isinstance(value, Mapping) else np.asarray(value).tolist()


def _unpack(array: Table) -> Json:
    return dict(json.loads(array.tobytes()))
