"""The app in a real terminal, which can be closed under it."""

import os
import re
import select
import sys
import time
from contextlib import contextmanager, suppress

import psutil
import pytest

import truth
from plugin_sources import install

pty = pytest.importorskip("pty")

WAITING_STEP = """
import pathlib, time
from typing import ClassVar
from workbench import Step, hookimpl

class Wait(Step):
    name: ClassVar[str] = "wait"

    def run(self, subject, context):
        context.progress("held-until-released")
        while not pathlib.Path("release").exists():
            time.sleep(0.05)
        return subject

@hookimpl
def workbench_steps():
    return [Wait]
"""


@contextmanager
def terminal(folder, environment, *arguments):
    """Leaving it closes the terminal, which hangs up on the app as a dropped connection does."""
    master, slave = pty.openpty()
    attach = (
        "import os, sys; os.login_tty(0); os.execv(sys.executable, [sys.executable, *sys.argv[1:]])"
    )
    command = [sys.executable, "-c", attach, "-m", "workbench", *arguments]
    size = {"COLUMNS": "120", "LINES": "36", "TERM": "xterm"}
    app = psutil.Popen(command, stdin=slave, cwd=folder, env=environment | size)
    os.close(slave)
    try:
        yield master
    finally:
        os.close(master)
        with suppress(psutil.NoSuchProcess):
            app.wait(30)


def test_the_app_ends_with_its_terminal_even_without_a_signal(recipe, tmp_path):
    """Only a terminal's first process gets the hang-up, and that may be make."""
    master, slave = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), slave)
    app = psutil.Popen([sys.executable, "-m", "workbench", recipe], cwd=tmp_path, **streams)
    os.close(slave)
    try:
        output_until(master, "Recipe")
        os.close(master)
        assert app.wait(30) == 129
    finally:
        with suppress(psutil.NoSuchProcess):
            app.kill()


def output_until(master, text):
    seen, deadline = b"", time.monotonic() + 120
    while text.encode() not in re.sub(rb"\x1b\[[\d;]*m", b"", seen):
        assert time.monotonic() < deadline, seen[-3000:]
        if select.select([master], [], [], 0.1)[0]:
            seen += os.read(master, 1 << 16)
    return seen


def test_a_run_outlives_its_terminal_and_is_picked_up_again(tmp_path, llama, workbench):
    environment = install(tmp_path / "site", waiting=WAITING_STEP)
    (tmp_path / "recipe.yaml").write_text(
        f"model: {llama}\nsteps: [{{use: wait}}]\neval: {{documents: 1}}"
    )
    try:
        with terminal(tmp_path, environment, "recipe.yaml", "--run") as master:
            drawn = output_until(master, "held-until-released")
        assert not re.search(rb"[\[;][34]8;[25];", drawn)  # A plain xterm has 16 colours.
        (folder,) = (tmp_path / "runs").iterdir()
        assert psutil.pid_exists(truth.read_json(folder / ".process")["pid"])

        with terminal(tmp_path, environment, "watch") as master:
            output_until(master, "held-until-released")
        with terminal("/", environment | {"NO_COLOR": "1"}) as master:
            output_until(master, "held-until-released")
            (tmp_path / "release").touch()
            assert not re.search(rb"\x1b\[[\d;]*[34]8;", output_until(master, "Done. Saved in"))
            while select.select([master], [], [], 1.5)[0]:  # Idle, it falls silent.
                os.read(master, 1 << 16)
    finally:
        (tmp_path / "release").touch()
    assert "Saved runs/" in workbench("watch").stdout
    assert truth.stock_model(folder / "model")
