"""Caches arrays on disk, one archive per key, under a cap on their total size."""

import hashlib
import os
import re
import time
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any
from uuid import uuid4
from zipfile import BadZipFile

import psutil
from platformdirs import user_cache_path

from workbench.common.errors import UsageError
from workbench.common.files import replacing

if TYPE_CHECKING:
    from numpy.typing import NDArray

_DEFAULT_GIGABYTES = 10  # Chosen by hand.
_RESULTS = "results"
_UNFINISHED = "unfinished"
_CONVERTED = "converted"
_ABANDONED_SECONDS = 24 * 3600


def digest(*parts: object) -> str:
    """Returns a cache key: a hash of the parts' `repr`."""
    return hashlib.sha256(repr(parts).encode(errors="backslashreplace")).hexdigest()[:32]


def unique_key() -> str:
    """Returns a random key, for a result that must never be reused."""
    return uuid4().hex


def cache_folder() -> Path:
    """Returns the cache's folder, which `WORKBENCH_CACHE` can move."""
    override = os.environ.get("WORKBENCH_CACHE")
    root = (
        Path(override).expanduser().absolute() if override else user_cache_path("vocab-workbench")
    )
    return root / "workbench-cache"  # The variable may name a folder that holds other files.


def size_cap() -> int:
    """Returns the cache's size limit in bytes, which `WORKBENCH_CACHE_GB` can set."""
    given = os.environ.get("WORKBENCH_CACHE_GB") or _DEFAULT_GIGABYTES
    try:
        return int(float(given) * 1e9)
    except (ValueError, OverflowError):
        raise UsageError(f"WORKBENCH_CACHE_GB is '{given}', which is not a number.") from None


def scratch_folder(key: str) -> Path:
    """Returns the folder for the files of unfinished work under this key."""
    return cache_folder() / _UNFINISHED / key


def converted_file(key: str) -> Path:
    """Returns the path for source weights that were converted to safetensors."""
    return cache_folder() / _CONVERTED / f"{key}.safetensors"


def read(key: str, names: Sequence[str] | None = None) -> "dict[str, NDArray[Any]] | None":
    """Returns an entry's arrays, or None if it is missing or damaged. Each array has a checksum."""
    import numpy as np

    path = _path(key)
    try:
        with np.load(path) as archive:
            arrays = {name: archive[name] for name in names or archive.files}
        os.utime(path)  # Eviction goes by modification time.
    except (OSError, ValueError, KeyError, EOFError, BadZipFile, zlib.error, NotImplementedError):
        return None
    return arrays


def write(key: str, arrays: "Mapping[str, NDArray[Any]]") -> None:
    """Stores arrays under a key. A failed write is ignored, since it only costs time later."""
    import numpy as np

    if sum(array.nbytes for array in arrays.values()) >= size_cap():
        return
    with suppress(OSError):
        with replacing(_path(key)) as partial, partial.open("wb") as file:
            np.savez(file, allow_pickle=False, **arrays)
        _evict()


def used_bytes() -> int:
    """Returns the total size of the cache's files."""
    return sum(stat.st_size for stat, _ in _files())


def clear() -> None:
    """Deletes every entry. A run that is under way keeps its folders and what it is writing."""
    for name in (_RESULTS, _UNFINISHED, _CONVERTED):
        for path in sorted((cache_folder() / name).rglob("*"), reverse=True):
            with suppress(OSError):
                if not path.is_dir():
                    _delete(path)
                elif time.time() - path.stat().st_ctime > _ABANDONED_SECONDS:
                    path.rmdir()


def _delete(path: Path) -> None:
    """Deletes a file, unless a live process is still writing it."""
    writer = re.fullmatch(r"\..*\.(\d+)\.partial", path.name)
    if not (writer and psutil.pid_exists(int(writer[1]))):
        path.unlink(missing_ok=True)


def _path(key: str) -> Path:
    return cache_folder() / _RESULTS / f"{Path(key).name}.npz"


def _files() -> list[tuple[os.stat_result, Path]]:
    found = []
    patterns = (f"{_RESULTS}/*", f"{_UNFINISHED}/*/*", f"{_CONVERTED}/*")
    for path in (path for pattern in patterns for path in cache_folder().glob(pattern)):
        with suppress(OSError):  # Another run may be trimming too.
            found.append((path.stat(), path))
    return found


def _evict() -> None:
    """Deletes the least recently used files until the cache fits its cap."""
    remaining = size_cap()
    for stat, path in sorted(_files(), key=lambda file: -file[0].st_mtime_ns):
        remaining -= stat.st_size
        # Converting the source's weights anew for each run would cost more than the space.
        recent = path.parent.name == _CONVERTED and time.time() - stat.st_mtime < _ABANDONED_SECONDS
        if remaining < 0 and not recent:
            _delete(path)
