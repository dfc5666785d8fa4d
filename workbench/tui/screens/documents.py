"""Shows the documents of a domain whose loss rose most."""

from rich.text import Text

from workbench.report.display.text import plain
from workbench.report.events import RegressedDocument
from workbench.tui.screens.dialogs import Reader

# Pairs of (minimum bits lost, style), chosen by hand. Underline and reverse work without colour.
_MARKS = [(4, "bold reverse red"), (1, "underline yellow")]
_GAINED = "italic green"


class Documents(Reader):
    """A reader that highlights each span of the documents by the bits lost or gained on it."""

    def __init__(self, heading: str, documents: list[RegressedDocument]) -> None:
        legend = Text.assemble(
            (f"{_MARKS[0][0]}+ bits lost", _MARKS[0][1]),
            "  ",
            (f"{_MARKS[1][0]}+ bits lost", _MARKS[1][1]),
            "  ",
            ("1+ bits gained", _GAINED),
        )
        super().__init__(heading, Text("\n\n").join([legend, *map(_marked, documents)]))


def _marked(document: RegressedDocument) -> Text:
    change = document.after - document.before
    title = (
        f"Document {document.number}: {document.before:.3f} → {document.after:.3f} ({change:+.3f})"
    )
    text = Text().append(f"{title}\n", "bold")
    for part, bits in document.parts:
        loss_style = next((style for threshold, style in _MARKS if bits >= threshold), "")
        text.append_text(plain(part, _GAINED if bits <= -1 else loss_style))
    return text
