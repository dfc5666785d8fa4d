"""Stores and loads a step's result in the cache: the resulting model and the step's events."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from workbench.common import cache
from workbench.common.files import Json
from workbench.model.subject import Subject
from workbench.model.tensors import FLOATS, LazyTensor, StoredTensor, Table
from workbench.plugin.step import Explanation
from workbench.report.events import Event, parse_event
from workbench.runtime import distributed
from workbench.tokenizer.pipeline import Pipeline
from workbench.tokenizer.vocabulary import TOKENIZER_MODELS, Vocabulary


@dataclass(frozen=True)
class Result:
    """What a step produced: the model, and the events to replay on a cache hit."""

    subject: Subject
    events: list[Event]
    whole: bool
    """Whether this is the step's complete output. If not, the step must run again.

    False for a step that also wrote a file or had another model scored.
    """


def save(key: str, before: Subject, result: Result, explanation: Explanation) -> None:
    """Writes a step's result to the cache, unless its new tensors would fill the cache.

    `before` is the step's input. If the step returned it unchanged, no model is stored.
    """
    subject = result.subject
    computed = (t for t in subject.tensors.values() if not isinstance(t, StoredTensor))
    if not distributed.is_main_process() or sum(t.nbytes for t in computed) >= cache.size_cap():
        return
    record = {"events": [event.model_dump_json() for event in result.events], "whole": result.whole}
    arrays = {"record": _pack(record), "explanation": _pack(explanation)}
    cache.write(key, arrays if subject is before else arrays | pack_model(subject))


def load(key: str, before: Subject) -> Result | None:
    """Returns the cached result of a step whose input was `before`, or None on a cache miss."""
    # All processes must skip the same steps, so the main process reads and broadcasts.
    if (arrays := distributed.from_leader(lambda: cache.read(key))) is None:
        return None
    subject = unpack_model(arrays, before) if "model" in arrays else before
    record = _unpack(arrays["record"])
    events = [parse_event(event.encode()) for event in record["events"]]
    return Result(subject, events, record["whole"])


def pack_model(subject: Subject) -> dict[str, Table]:
    """Serializes a model to named arrays. An unchanged source tensor is stored by name only."""
    vocabulary = subject.vocabulary
    fields = ("pieces", "added", "roles", "chat_templates", "settings")
    spec = {name: getattr(vocabulary, name) for name in fields}
    spec["pipeline"] = asdict(vocabulary.pipeline)
    spec["model"] = [vocabulary.model.name, vars(vocabulary.model)]
    source_names = {tensor: name for name, tensor in subject.checkpoint.tensors.items()}
    same_shard = {tensor.file: name for tensor, name in source_names.items()}
    tensors: Json = {}
    arrays = {"vocabulary": _pack(spec), "merges": vocabulary.merges, "origins": subject.origins}
    for name, tensor in subject.tensors.items():
        if tensor in source_names:
            tensors[name] = source_names[tensor]
        else:
            template = same_shard.get(tensor.file, subject.checkpoint.embedding)
            tensors[name] = [template, tensor.dtype, tensor.shape]
            arrays[f"tensor {name}"] = np.ascontiguousarray(tensor.read()).view(np.uint8)
    return arrays | {"model": _pack({"configs": subject.configs, "tensors": tensors})}


def unpack_model(arrays: dict[str, Table], before: Subject) -> Subject:
    """Rebuilds a model from the arrays of `pack_model`, on the source checkpoint of `before`."""
    model = _unpack(arrays["model"])
    stored = before.checkpoint.tensors
    tensors: dict[str, LazyTensor] = {}
    for name, entry in model["tensors"].items():
        if isinstance(entry, str):
            tensors[name] = stored[entry]
        else:
            template, dtype, shape = entry
            values = arrays[f"tensor {name}"].view(FLOATS[dtype]).reshape(shape)
            values.flags.writeable = False
            tensors[name] = stored[template].replaced(values, dtype)
    vocabulary = _unpack_vocabulary(arrays)
    return Subject(before.checkpoint, vocabulary, tensors, arrays["origins"], model["configs"])


def load_last(keys: Sequence[str], base: Subject) -> Subject | None:
    """Returns the model after the steps with these keys, or None on a cache miss.

    It searches backwards, and stops at the last step that changed the model.
    """
    for key in reversed(keys):
        result = load(key, base)
        if result is None or result.subject is not base:
            return result.subject if result else None
    return base


def load_tokens(key: str, before: Vocabulary) -> tuple[Vocabulary, Explanation] | None:
    """Returns a stage's vocabulary and its step's explanation, without reading any tensor."""
    if (record := cache.read(key, ["explanation"])) is None:
        return None
    arrays = cache.read(key, ["vocabulary", "merges"])
    vocabulary = _unpack_vocabulary(arrays) if arrays else before
    return vocabulary, _unpack(record["explanation"])


def _unpack_vocabulary(arrays: dict[str, Table]) -> Vocabulary:
    spec = _unpack(arrays["vocabulary"])
    spec["pipeline"] = Pipeline(**spec["pipeline"])
    name, state = spec["model"]
    spec["model"] = TOKENIZER_MODELS[name](**state)
    return Vocabulary(**spec, merges=arrays["merges"])


def _pack(value: Json) -> Table:
    """Encodes a value as JSON in a uint8 array, `[bytes]`."""
    return np.frombuffer(json.dumps(value, default=_to_json_type).encode(), np.uint8)


def _to_json_type(value: Any) -> Any:
    """Converts to a dict or list, since a plugin may use any kind of mapping or sequence."""
    return dict(value) if isinstance(value, Mapping) else np.asarray(value).tolist()


def _unpack(array: Table) -> Json:
    return dict(json.loads(array.tobytes()))
