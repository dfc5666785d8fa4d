"""Renders tokens so that spaces, line ends and partial characters are all visible."""

import re
from collections.abc import Iterator
from typing import Any

from rich.text import Text

from workbench.common.files import Json
from workbench.report.display.text import plain, visible

_RAW_BYTE = re.compile("[\udc80-\udcff]")
_STATUS_STYLES = {"kept": "", "new": "green", "dropped": "red"}
_BAR_WIDTH = 40


def token(text: str, style: str = "") -> Text:
    """Renders a token. An undecodable byte arrives as a surrogate, and is shown as `‹E4›`."""
    text = _RAW_BYTE.sub(lambda match: f"‹{ord(match[0]) - 0xDC00:02X}›", text)
    shown = Text(visible(text).replace("\n", "\\n").replace(" ", "·"), style)
    shown.highlight_regex("‹[0-9A-F]{2}›", "magenta")
    return shown


def token_text(data: bytes) -> str:
    """Returns a token's bytes as the app shows them, such as `·cat`."""
    return token(data.decode(errors="surrogateescape")).plain


def token_run(tokens: list[str]) -> Text:
    """Renders a sequence of tokens, separated by `|`."""
    return Text("|", "dim").join(token(text, "not dim") for text in tokens)


def token_line(row: Json | None, width: int) -> Text:
    """Renders one row of the token table, or the header if `row` is None.

    The token follows the numeric columns, so that right-to-left text cannot reorder them.
    """
    names = ("id", "status", "script", "corpus", "evaluation")
    header = {name: name for name in names} | {"evaluation": "eval"}
    shown = header if row is None else row
    id_, status, script, corpus, seen = (_format_cell(shown[name]) for name in names)
    line = Text(f"{id_:>7} ").append(f"{status:8}", _STATUS_STYLES.get(status, ""))
    line.append(f"{script[:10]:10}{corpus:>8}{seen:>6} ")
    spelling = token(row["token"], "bold") if row else Text("token")
    if width < 76:
        return line.append_text(spelling)
    spelling.truncate(19, overflow="ellipsis", pad=True)
    reason = row["why"] if row else "why"
    return line.append_text(spelling).append_text(plain(f" {reason}", "dim"))


def _format_cell(value: object) -> str:
    return f"{value:,}" if isinstance(value, int) else str(value or "")


def token_details(details: Json) -> Text:
    """Renders a token's properties and its merge tree."""
    facts = {
        "token": token(details["token"], "bold"),
        "spelt": plain(details["piece"]),
        "status": plain(f"{details['status']}, {details['script']}"),
        "why": plain(details["why"]),
        "in the corpus": plain(_format_cell(details["corpus"]) or "not counted"),
        "in the eval text": plain(_format_cell(details["evaluation"])),
        "source pieces": token_run(details["source"]),
    }
    lines = [Text(f"{name:18}").append_text(value) for name, value in facts.items()]
    return Text("\n").join(
        [*lines, Text("merge tree", "bold"), *_tree_lines(details["tree"], "", "")]
    )


def _tree_lines(tree: list[Any], first: str, rest: str) -> Iterator[Text]:
    """Yields a line for each node. `first` is the root's prefix, and `rest` that of the others."""
    yield Text(first).append_text(token(tree[0]))
    for child, marks in zip(tree[1:], (("├ ", "│ "), ("└ ", "  ")), strict=False):
        yield from _tree_lines(child, rest + marks[0], rest + marks[1])


def histograms(counts: dict[str, dict[str, int]]) -> Text:
    """Renders each histogram's first 16 bins as horizontal bars."""
    text = Text()
    for title, bins in counts.items():
        text.append(f"{title}\n", "bold")
        for name, count in list(bins.items())[:16]:
            bar = "█" * round(_BAR_WIDTH * count / max(bins.values())) or "▏"
            text.append(f"  {name[:14]:15}{count:>8,} ").append(f"{bar}\n", "cyan")
    text.rstrip()
    return text
