"""Unicode scripts, such as Latin and Han, of tokens."""

from functools import cache

from fontTools import unicodedata

_SHARED = {"Common", "Inherited", "Unknown"}
_NONE: frozenset[str] = frozenset()
_LATIN = frozenset({"Latin"})


def script_names() -> list[str]:
    return sorted(set(unicodedata.Scripts.NAMES.values()) - _SHARED)


def scripts_of(data: bytes) -> frozenset[str]:
    """Only whole characters count: a fragment of one could belong to several scripts."""
    if data.isascii():
        return _NONE if data.lower() == data.upper() else _LATIN
    return _own_scripts(frozenset(map(_script, data.decode(errors="ignore"))))


@cache
def _own_scripts(scripts: frozenset[str]) -> frozenset[str]:
    return scripts - _SHARED


@cache
def _script(character: str) -> str:
    return str(unicodedata.Scripts.NAMES[unicodedata.script(character)])
