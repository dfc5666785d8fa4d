"""Foreign text, such as tokens, paths and notes, made safe to show."""

import re
from pathlib import Path

from rich.text import Text

# Controls, direction overrides, and the surrogates that stand for undecodable bytes.
_UNSAFE = re.compile("[\0-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def visible(text: object) -> str:
    """The text, with each character that a terminal would obey written as an escape."""
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), str(text))


def plain(text: object, style: str = "") -> Text:
    """Unlike a `str`, the result is never read as markup."""
    return Text(visible(text), style)


def short_path(path: Path | str) -> str:
    """From the working directory or the home folder, where it lies in one of them."""
    for root, name in ((Path.cwd(), ""), (Path.home(), "~")):
        if Path(path).is_relative_to(root):
            return str(name / Path(path).relative_to(root))
    return str(path)


def megabytes(size: int) -> str:
    return f"{size / 1e9:.2f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"
