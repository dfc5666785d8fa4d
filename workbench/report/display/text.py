"""Makes untrusted text, such as tokens, paths and notes, safe to display."""

import re
from pathlib import Path

from rich.text import Text

# Controls, direction overrides, and the surrogates that stand for undecodable bytes.
_UNSAFE = re.compile("[\0-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def visible(text: object) -> str:
    """Escapes every character that a terminal would interpret as a control."""
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), str(text))


def plain(text: object, style: str = "") -> Text:
    """Returns escaped text that rich never parses as markup, as it would a `str`."""
    return Text(visible(text), style)


def short_path(path: Path | str) -> str:
    """Returns the path relative to the working directory or to `~`, if it lies in one of them."""
    for root, name in ((Path.cwd(), ""), (Path.home(), "~")):
        if Path(path).is_relative_to(root):
            return str(name / Path(path).relative_to(root))
    return str(path)


def megabytes(size: int) -> str:
    """Formats a size in bytes as MB or GB."""
    return f"{size / 1e9:.2f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"
