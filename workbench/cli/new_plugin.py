"""`workbench new-plugin`: writes a plugin package from the files under `template/`."""

import re
import shlex
import sys
from importlib.util import find_spec
from pathlib import Path
from string import Template
from typing import Annotated

import typer

from workbench.cli.options import installed_plugins
from workbench.common.errors import UsageError
from workbench.common.files import read_text, write_text

_TEMPLATE = Path(__file__).with_name("template")
_NAME = re.compile(r"[A-Za-z][A-Za-z0-9]*([-_][A-Za-z0-9]+)*")
_LONGEST_NAME = 40


def new_plugin(
    context: typer.Context,
    name: Annotated[str, typer.Argument(help="The name of its step, such as drop-long.")],
) -> None:
    """Write an installable plugin, with a step and a test, into ./NAME."""
    if not _NAME.fullmatch(name) or len(name) > _LONGEST_NAME:
        raise UsageError(
            f"'{name}' cannot name a plugin. Start with a letter, and use up to {_LONGEST_NAME} "
            "letters, digits and hyphens, as in drop-long."
        )
    words = re.split("[-_]", name.lower())
    folder = Path(name)
    module = "_".join(["workbench", *words])
    if name in installed_plugins(context).steps or find_spec(module):
        raise UsageError(f"The name '{name}' is taken by something installed. Choose another.")
    if folder.exists():
        raise UsageError(f"./{name} exists already. Choose another name, or move it away.")
    values = {
        "name": name,
        "module": module,
        "distribution": module.replace("_", "-"),
        "Class": "".join(map(str.capitalize, [*words, "step"])),
    }
    for source in sorted(_TEMPLATE.rglob("*.in")):
        relative = source.relative_to(_TEMPLATE).with_suffix("").as_posix()
        target = folder / relative.replace("package", module)
        write_text(target, Template(read_text(source)).substitute(values))
    python = shlex.quote(sys.executable)
    print(
        f"The step is in {name}/{module}/__init__.py. To install it, test it and see it:\n\n"
        f"  {python} -m pip install --editable './{name}[test]'\n"
        f"  {python} -m pytest {name}\n"
        f"  workbench plugins {name}"
    )
