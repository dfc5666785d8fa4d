"""Kills, a full disk and too little memory leave a whole result or none."""

import json
import random
import resource
import shutil
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest

import truth
from workbench import Context, WorkbenchError
from workbench.training.loop import Trainer

GGUF = "llama-q8_0.gguf"
STEPS = [{"use": "prune", "with": {"size": 700}}, {"use": "export-gguf", "with": {"type": "q8_0"}}]


@pytest.fixture
def command(llama, tmp_path):
    (tmp_path / "r.yaml").write_text(json.dumps({"model": str(llama), "steps": STEPS}))
    return ["run", str(tmp_path / "r.yaml"), "--no-eval", "--out"]


def assert_whole_or_none(out, whole):
    if (out / "model").exists():
        assert truth.contents(out / "model") == truth.contents(whole / "model")
    assert all(file.read_bytes() == (whole / GGUF).read_bytes() for file in out.glob("*.gguf"))


def test_kills_at_random_moments(workbench, command, tmp_path):
    workbench(*command, whole := tmp_path / "whole")
    events, generator, out = (
        len((whole / "events.jsonl").read_text().splitlines()),
        random.Random(0),
        tmp_path / "out",
    )
    for turn in range(6):
        (out / "log.txt").unlink(missing_ok=True)
        process = subprocess.Popen([sys.executable, "-m", "workbench", *command, out])
        # Moments count by events, since most of a tiny run's time is its start.
        moment = generator.randrange(1, events - 1)
        while process.poll() is None and not (
            (out / "log.txt").exists() and (out / "events.jsonl").read_text().count("\n") >= moment
        ):
            time.sleep(0.001)
        process.send_signal(signal.SIGINT if turn == 3 else signal.SIGKILL)
        process.wait()
        assert_whole_or_none(out, whole)
        if (out / "model").exists():  # The kill came too late.
            shutil.rmtree(out)
    workbench(*command, out)
    assert {path.name for path in out.glob("[!.]*")} == {path.name for path in whole.glob("[!.]*")}
    assert_whole_or_none(out, whole)
    assert not list(out.glob(".*partial"))


def test_a_disk_that_fills_at_any_file(workbench, command, tmp_path):
    workbench(*command, whole := tmp_path / "whole")
    out, sizes = (
        tmp_path / "out",
        [(whole / f).stat().st_size for f in (GGUF, "model/model.safetensors")],
    )
    for room in (900, *(size - 100 for size in sizes)):

        def limit(room=room):
            resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

        assert "File too large" in workbench(*command, out, code=1, preexec_fn=limit).stderr
        assert not [*out.glob("model"), *out.glob("*.gguf"), *out.glob(".*partial")]
    workbench(*command, out)
    assert (out / GGUF).exists()
    assert_whole_or_none(out, whole)


def test_needs_are_shown_and_too_little_room_is_refused_first(
    workbench, command, run, llama, monkeypatch, tmp_path
):
    plan = json.loads(workbench(*command, "out", "--dry-run", "--json").stdout)
    assert plan["stages"] == ["base", "prune", "export-gguf"]
    assert 1 < plan["needs"]["disk_bytes"] / (llama / "model.safetensors").stat().st_size < 1.3
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=1000))
    monkeypatch.setattr("psutil.swap_memory", lambda: SimpleNamespace(free=0))
    with pytest.raises(WorkbenchError, match=r"takes 0\.3 MB of memory.*--no-eval"):
        run(llama, evaluate={})
    run(llama)
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=1000))
    with pytest.raises(WorkbenchError, match=r"writes about 0\.3 MB"):
        run(llama)


def test_a_damaged_training_checkpoint_is_computed_again(tmp_path):
    trainer = Trainer(Context(0, 1, id, tmp_path.joinpath, tmp_path))
    assert trainer.once("a", lambda: "the first") == trainer.once("a", str) == "the first"
    (tmp_path / "a").write_bytes((tmp_path / "a").read_bytes().replace(b"first", b"burst"))
    assert trainer.once("a", lambda: "again") == "again"
