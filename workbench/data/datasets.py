"""Streams Hugging Face datasets: `dataset:NAME?name=CONFIG&split=train&limit=N#FIELD`."""

from collections.abc import Iterator
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from urllib.parse import parse_qsl, urlencode

from workbench.common.errors import WorkbenchError, did_you_mean
from workbench.common.paths import absolute, no_such_path
from workbench.common.source import HUB_NAME
from workbench.data.records import text_of

PREFIX = "dataset:"
_KEYS = ("name", "split", "revision", "data_dir", "limit")
# Many datasets are too large to read whole. The limit was chosen by hand.
_DEFAULTS = {"split": "train", "limit": "100000"}


def resolve(source: str, base: Path) -> str:
    """Checks a source, and returns it with its defaults written out."""
    if find_spec("datasets") is None:
        raise ValueError("Datasets need an extra: pip install 'vocab-workbench[datasets]'")
    name, settings = _parse(source)
    if unknown := next((key for key in settings if key not in _KEYS), None):
        hint = did_you_mean(unknown, _KEYS) or f" The settings are: {', '.join(_KEYS)}."
        raise ValueError(f"A dataset has no setting '{unknown}'.{hint}")
    if not settings["limit"].isdecimal():
        raise ValueError(f"A dataset's limit is a number of documents, not '{settings['limit']}'.")
    if (path := absolute(name, base)).is_dir() and name:
        name = str(path)
    elif not HUB_NAME.fullmatch(name):
        raise ValueError(no_such_path(path))
    return f"{PREFIX}{name}?{urlencode(settings)}"


def local_folder(source: str) -> Path | None:
    """Returns the folder of a resolved source, or None for a dataset on the hub."""
    name, _ = _parse(source)
    path = Path(name)
    return path if path.is_absolute() else None


def pinned(source: str) -> str:
    """Returns the same source, with the dataset's present commit on the hub as its revision."""
    if local_folder(source):
        return source
    from huggingface_hub import dataset_info

    name, settings = _parse(source)
    try:
        commit = dataset_info(name, revision=settings.get("revision")).sha
    except Exception as error:
        raise WorkbenchError(f"Cannot read the dataset {name}: {error}") from None
    return f"{PREFIX}{name}?{urlencode(settings | {'revision': commit})}"


def stream(source: str, wanted: str) -> Iterator[str]:
    """Yields the text in the `wanted` field of each row, up to the source's limit."""
    from datasets import disable_progress_bars, load_dataset

    disable_progress_bars()
    name, settings = _parse(source)
    limit = int(settings.pop("limit"))
    try:
        records = islice(load_dataset(name, streaming=True, **settings), limit)
        for number, record in enumerate(records, 1):
            yield text_of(record, wanted, f"{name}, row {number}")
    except WorkbenchError:
        raise
    except Exception as error:  # Each format and each transport raises different errors.
        raise WorkbenchError(f"Cannot read the dataset {name}: {error}") from None


def _parse(source: str) -> tuple[str, dict[str, str]]:
    """Returns a source's dataset name, and its settings with the defaults filled in."""
    name, _, query = source.removeprefix(PREFIX).partition("?")
    return name.strip(), _DEFAULTS | dict(parse_qsl(query, keep_blank_values=True))
