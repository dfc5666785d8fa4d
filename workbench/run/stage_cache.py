"""A step's result in the cache: the model after it, and what it said."""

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
    subject: Subject
    events: list[Event]
    whole: bool
    """False for a step that also wrote a file or had another model scored. It must run again."""


def save(key: str, before: Subject, result: Result, explanation: Explanation) -> None:
    subject = result.subject
    computed = (t for t in subject.tensors.values() if not isinstance(t, StoredTensor))
    if not distributed.is_main_process() or sum(t.nbytes for t in computed) >= cache.size_cap():
        return
    told = {"events": [event.model_dump_json() for event in result.events], "whole": result.whole}
    arrays = {"told": _pack(told), "explanation": _pack(explanation)}
    cache.write(key, arrays if subject is before else arrays | pack_model(subject))


def load(key: str, before: Subject) -> Result | None:
    # All processes must skip the same steps, so one reads for all.
    if (arrays := distributed.from_leader(lambda: cache.read(key))) is None:
        return None
    subject = unpack_model(arrays, before) if "model" in arrays else before
    told = _unpack(arrays["told"])
    return Result(subject, [parse_event(e.encode()) for e in told["events"]], told["whole"])


def pack_model(subject: Subject) -> dict[str, Table]:
    """Gives the model as arrays. A tensor of the source is only named."""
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
            like = same_shard.get(tensor.file, subject.checkpoint.embedding)
            tensors[name] = [like, tensor.dtype, tensor.shape]
            arrays[f"tensor {name}"] = np.ascontiguousarray(tensor.read()).view(np.uint8)
    return arrays | {"model": _pack({"configs": subject.configs, "tensors": tensors})}


def unpack_model(arrays: dict[str, Table], before: Subject) -> Subject:
    model = _unpack(arrays["model"])
    stored = before.checkpoint.tensors
    tensors: dict[str, LazyTensor] = {}
    for name, entry in model["tensors"].items():
        if isinstance(entry, str):
            tensors[name] = stored[entry]
        else:
            like, dtype, shape = entry
            values = arrays[f"tensor {name}"].view(FLOATS[dtype]).reshape(shape)
            values.flags.writeable = False
            tensors[name] = stored[like].replaced(values, dtype)
    vocabulary = _vocabulary(arrays)
    return Subject(before.checkpoint, vocabulary, tensors, arrays["origins"], model["configs"])


def load_last(keys: Sequence[str], base: Subject) -> Subject | None:
    """The model after all these steps. Only the last that changed it is read."""
    for key in reversed(keys):
        result = load(key, base)
        if result is None or result.subject is not base:
            return result.subject if result else None
    return base


def load_tokens(key: str, before: Vocabulary) -> tuple[Vocabulary, Explanation] | None:
    """A stage's vocabulary and its step's explanation, without reading any table."""
    if (told := cache.read(key, ["explanation"])) is None:
        return None
    arrays = cache.read(key, ["vocabulary", "merges"])
    return _vocabulary(arrays) if arrays else before, _unpack(told["explanation"])


def _vocabulary(arrays: dict[str, Table]) -> Vocabulary:
    spec = _unpack(arrays["vocabulary"])
    spec["pipeline"] = Pipeline(**spec["pipeline"])
    name, state = spec["model"]
    spec["model"] = TOKENIZER_MODELS[name](**state)
    return Vocabulary(**spec, merges=arrays["merges"])


def _pack(value: Json) -> Table:
    return np.frombuffer(json.dumps(value, default=_plain).encode(), np.uint8)


def _plain(value: Any) -> Any:
    """A plugin may build a vocabulary from any kind of mapping or sequence."""
    return dict(value) if isinstance(value, Mapping) else np.asarray(value).tolist()


def _unpack(array: Table) -> Json:
    return dict(json.loads(array.tobytes()))
