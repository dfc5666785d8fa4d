"""Defines every command and its key, for the bindings, the palette and the help screen.

The keys have no modifiers, since tmux and editors intercept control keys.
"""

from typing import NamedTuple

from rich.text import Text
from textual.binding import Binding


class Command(NamedTuple):
    """A key, the app action that it triggers, its help text and its label in the footer."""

    key: str
    action: str
    help: str
    footer: str = ""


COMMANDS = {
    "Recipe": [
        Command("a", "add", "Add a step", "add"),
        Command("n", "add_domain", "Add an evaluation domain"),
        Command("z", "size", "Choose the highlighted step's size on a curve"),
        Command("space", "toggle_step", "Disable or enable the highlighted step"),
        Command("d", "delete", "Delete the highlighted step or domain"),
        Command("J", "move(1)", "Move the highlighted step down"),
        Command("K", "move(-1)", "Move the highlighted step up"),
        Command("u", "undo", "Undo"),
        Command("U", "redo", "Redo"),
        Command("e", "external", "Edit the recipe in $EDITOR"),
        Command("s", "save", "Save the recipe", "save"),
        Command("o", "open", "Open another recipe, model or run"),
    ],
    "Runs": [
        Command("r", "run", "Run the recipe", "run"),
        Command("x", "stop", "Stop the run; a second time, kill it", "stop"),
        Command("c", "compare", "Compare this run with another"),
        Command("C", "clear_cache", "Clear the cache of steps and scores"),
    ],
    "Looking": [
        Command("1", "tab('results')", "Show the results"),
        Command("2", "tab('vocabulary')", "Browse the vocabulary"),
        Command("3", "tab('tables')", "Show the steps' tables, such as each word's verdict"),
        Command("4", "tab('try')", "Try your own text"),
        Command("5", "tab('log')", "Show the log"),
        Command("0", "recipe", "Go to the recipe"),
        Command("[", "stage(-1)", "Look at the stage before"),
        Command("]", "stage(1)", "Look at the next stage"),
        Command("b", "baseline", "Count changes from the base or from the step before"),
        Command("?", "help", "Show the keys", "help"),
        Command("q", "quit", "Quit; a run goes on, and the draft is kept", "quit"),
    ],
}
_IN_PANES = {
    "enter": "Edit a step; open a domain's worst-hit documents, a token or a row",
    "tab": "Go to the next pane; in a path, complete it",
    "j k": "Move, as the arrows do. Also page up and down, g and G",
    "/": "Search the vocabulary or a table; escape leaves the input",
    "f w h": "In the vocabulary: kept, dropped or new; a script; histograms",
    ":": "Find any command by name",
}


def bindings() -> list[Binding]:
    """Returns the Textual bindings. Only commands with a footer label show in the footer."""
    return [
        Binding(command.key, command.action, command.footer, show=bool(command.footer))
        for commands in COMMANDS.values()
        for command in commands
    ]


def help_text() -> Text:
    """Returns the content of the help screen."""
    groups = {
        title: {command.key: command.help for command in commands}
        for title, commands in COMMANDS.items()
    }
    text = Text()
    for title, keys in (groups | {"Within a pane": _IN_PANES}).items():
        text.append(f"{title}\n", "bold underline")
        for key, meaning in keys.items():
            text.append(f"{key:>6}  ", "bold").append(f"{meaning}\n")
    text.rstrip()
    return text
