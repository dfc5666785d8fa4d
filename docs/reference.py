"""Write each built-in step's table of options into its page under `steps/`, from its fields."""

import json
import re
from pathlib import Path

from workbench.plugin.options import Option, options_of
from workbench.plugin.registry import DISTRIBUTION, Registry, origin

_TABLE = re.compile(r"(?<=<!-- options: make reference -->\n).*(?=<!-- end -->)", re.DOTALL)
_LONGEST_DEFAULT = 30


def pages() -> dict[Path, str]:
    """Each page as it should be."""
    texts = {}
    for name, step in Registry.installed().steps.items():
        if (own := origin(step)) and own.name == DISTRIBUTION:
            path = Path(__file__).resolve().parent / f"steps/{name}.md"
            before, after = _TABLE.split(path.read_text(encoding="utf-8"))
            rows = ["| Option | Default | Meaning |", "|---|---|---|", *map(_row, options_of(step))]
            texts[path] = before + "\n".join(rows) + "\n" + after
    return texts


def _row(option: Option) -> str:
    value = option.default if isinstance(option.default, str) else json.dumps(option.default)
    default = "" if option.default in (None, [], {}) else f"`{value}`"
    if option.required or len(value) > _LONGEST_DEFAULT:
        default = "required" if option.required else "built in"
    meaning = re.sub(r"\{.*\}", r"`\g<0>`", option.description).replace("|", r"\|")
    if option.choices:
        meaning += f" One of {', '.join(f'`{choice}`' for choice in option.choices)}."
    return f"| `{option.name}` | {default} | {meaning} |"


if __name__ == "__main__":
    for page, text in pages().items():
        page.write_text(text, encoding="utf-8")
