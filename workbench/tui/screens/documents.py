"""A domain's worst-hit documents, with the loss shown on their text."""

from rich.text import Text

from workbench.report.display.text import plain
from workbench.report.events import HitDocument
from workbench.tui.screens.dialogs import Reader

# Underline and reverse carry the meaning where there is no colour.
_MARKS = [(4, "bold reverse red"), (1, "underline yellow")]
_GAINED = "italic green"


class Documents(Reader):
    def __init__(self, heading: str, documents: list[HitDocument]) -> None:
        legend = Text.assemble(
            (f"{_MARKS[0][0]}+ bits lost", _MARKS[0][1]),
            "  ",
            (f"{_MARKS[1][0]}+ bits lost", _MARKS[1][1]),
            "  ",
            ("1+ bits gained", _GAINED),
        )
        super().__init__(heading, Text("\n\n").join([legend, *map(_marked, documents)]))


def _marked(document: HitDocument) -> Text:
    change = document.after - document.before
    title = (
        f"Document {document.number}: {document.before:.3f} → {document.after:.3f} ({change:+.3f})"
    )
    text = Text().append(f"{title}\n", "bold")
    for part, bits in document.parts:
        lost = next((style for least, style in _MARKS if bits >= least), "")
        text.append_text(plain(part, _GAINED if bits <= -1 else lost))
    return text
