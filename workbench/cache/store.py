"""The cache on disk: an archive of arrays for each key, under a cap on their total size."""

import hashlib
import os
import shutil
import time
import zlib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING
from zipfile import BadZipFile

from platformdirs import user_cache_path

from workbench import team
from workbench.errors import UsageError
from workbench.files import replacing

if TYPE_CHECKING:
    from workbench.checkpoint.tensors import Table

_DEFAULT_GIGABYTES = 10
_RESULTS, _UNFINISHED, _CONVERTED = "results", "unfinished", "converted"
_IN_USE_SECONDS = 24 * 3600


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode(errors="backslashreplace")).hexdigest()[:32]


def stamps(files: Iterable[Path]) -> list[tuple[str, int, int, int]]:
    """The time of the last change of status catches a copy that keeps its old date."""
    stats = ((file, file.stat()) for file in files)
    return [(str(file), s.st_size, s.st_mtime_ns, s.st_ctime_ns) for file, s in stats]


def cache_folder() -> Path:
    moved = os.environ.get("WORKBENCH_CACHE")
    root = Path(moved).expanduser().absolute() if moved else user_cache_path("vocab-workbench")
    return root / "workbench-cache"  # The variable may name a folder with the user's own files.


def size_cap() -> int:
    given = os.environ.get("WORKBENCH_CACHE_GB") or _DEFAULT_GIGABYTES
    try:
        return int(float(given) * 1e9)
    except (ValueError, OverflowError):
        raise UsageError(f"WORKBENCH_CACHE_GB is '{given}', which is not a number.") from None


def scratch_folder(key: str) -> Path:
    return cache_folder() / _UNFINISHED / key


def converted_file(key: str) -> Path:
    return cache_folder() / _CONVERTED / f"{key}.safetensors"


def read(key: str, names: Sequence[str] | None = None) -> "dict[str, Table] | None":
    """None for an entry that is missing or damaged. The archive has a checksum for each array."""
    return team.from_leader(lambda: _read(key, names))  # All must skip the same work.


def _read(key: str, names: Sequence[str] | None) -> "dict[str, Table] | None":
    import numpy as np

    path = _path(key)
    try:
        with np.load(path) as archive:
            arrays = {name: archive[name] for name in names or archive.files}
        os.utime(path)  # The entries that were used longest ago go first.
    except (OSError, ValueError, KeyError, EOFError, BadZipFile, zlib.error, NotImplementedError):
        return None
    return arrays


def write(key: str, arrays: "Mapping[str, Table]") -> None:
    """A cache that cannot be written only costs time, so that is no error."""
    import numpy as np

    if not team.leads() or sum(array.nbytes for array in arrays.values()) >= size_cap():
        return
    with suppress(OSError):
        with replacing(_path(key)) as partial, partial.open("wb") as file:
            np.savez(file, allow_pickle=False, **arrays)
        _trim()


def used_bytes() -> int:
    return sum(stat.st_size for stat, _ in _files())


def clear() -> None:
    for name in (_RESULTS, _UNFINISHED, _CONVERTED):
        shutil.rmtree(cache_folder() / name, ignore_errors=True)


def _path(key: str) -> Path:
    return cache_folder() / _RESULTS / f"{Path(key).name}.npz"


def _files() -> list[tuple[os.stat_result, Path]]:
    found = []
    patterns = (f"{_RESULTS}/*", f"{_UNFINISHED}/*/*", f"{_CONVERTED}/*")
    for path in (path for pattern in patterns for path in cache_folder().glob(pattern)):
        with suppress(OSError):  # Another run may be trimming too.
            found.append((path.stat(), path))
    return found


def _trim() -> None:
    room = size_cap()
    for stat, path in sorted(_files(), key=lambda file: -file[0].st_mtime_ns):
        room -= stat.st_size
        # A run reads converted weights until it ends.
        in_use = path.parent.name == _CONVERTED and time.time() - stat.st_mtime < _IN_USE_SECONDS
        if room < 0 and not in_use:
            path.unlink(missing_ok=True)
