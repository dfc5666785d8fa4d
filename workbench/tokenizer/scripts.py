"""Finds the Unicode scripts of a token, such as Latin and Han."""

from functools import cache

from fontTools import unicodedata

_SHARED = {"Common", "Inherited", "Unknown"}
_NONE: frozenset[str] = frozenset()
_LATIN = frozenset({"Latin"})


def script_names() -> list[str]:
    """Returns the names of all scripts, except shared ones such as Common."""
    return sorted(set(unicodedata.Scripts.NAMES.values()) - _SHARED)


def scripts_of(data: bytes) -> frozenset[str]:
    """Returns the scripts of the whole characters in `data`. A partial one is ambiguous."""
    if data.isascii():
        return _NONE if data.lower() == data.upper() else _LATIN
    return _without_shared(frozenset(map(_script, data.decode(errors="ignore"))))


@cache
def _without_shared(scripts: frozenset[str]) -> frozenset[str]:
    return scripts - _SHARED


@cache
def _script(character: str) -> str:
    return str(unicodedata.Scripts.NAMES[unicodedata.script(character)])
