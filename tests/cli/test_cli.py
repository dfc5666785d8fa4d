import json
import os
import pty
import re
import signal
import subprocess
import sys

import pytest
from filelock import FileLock

import tiny
import truth
from workbench.report.report import Report, fold
from workbench.run.folder import EventReader


def test_a_run_writes_its_folder_and_replays_to_the_same_bytes(
    workbench, recipe, tokenizers, tmp_path
):
    options = f"{{tokenizer: {tokenizers['spm']}}}"
    more = f"  - use: random-init\n    note: '[/b] <b>|'\n    with: {options}\n"
    recipe.write_text(recipe.read_text().replace("eval:", more + "eval:"))
    done = workbench("run", recipe, "--json", "--set", "steps.0.with.size=650", "--set", "seed=7")
    [folder] = (tmp_path / "runs").iterdir()
    names = {"model", "recipe.yaml", "report.json", "report.md", "report.html"}
    names |= {"events.jsonl", "log.txt"}
    assert {path.name for path in folder.glob("[!.]*")} == names
    report = json.loads(done.stdout)
    assert report == truth.read_json(folder / "report.json")
    assert [stage["step"] for stage in report["stages"]] == ["base", "prune", "random-init"]
    assert report["stages"][1]["stats"]["vocab_size"] == 650
    assert {"bits_per_byte", "delta", "interval"} <= report["stages"][1]["domains"]["python"].keys()
    assert "\x1b" not in done.stderr
    assert "prune: english" in done.stderr
    assert r"\[/b\] \<b\>\|" in (folder / "report.md").read_text()

    folded = Report()
    for event in EventReader(folder).new_events():
        folded = fold(folded, event)
    assert json.loads(folded.model_dump_json()) == report

    assert "keep_shared: false" in (folder / "recipe.yaml").read_text()
    workbench("run", folder / "recipe.yaml", "--out", "again", "--no-eval")
    assert truth.contents(tmp_path / "again/model") == truth.contents(folder / "model")
    assert (tmp_path / "again/recipe.yaml").read_text() == (folder / "recipe.yaml").read_text()


def test_a_terminal_gets_live_progress(recipe, tmp_path):
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "workbench", "run", recipe, "--no-eval"]
    environment = os.environ | {"TERM": "xterm", "TTY_INTERACTIVE": "1"}
    with subprocess.Popen(
        command, cwd=tmp_path, env=environment, stderr=terminal, stdout=subprocess.PIPE
    ) as process:
        shown = b""
        while b"saving and verifying" not in shown:
            shown += os.read(screen, 4096)
        assert b"Saved runs" in process.communicate()[0]
    assert b"\x1b[2K" in shown
    os.close(screen)
    os.close(terminal)


def test_only_force_replaces_a_run_and_it_spares_other_files(workbench, recipe, tmp_path):
    command = ("run", recipe, "--no-eval", "--out", "out")
    workbench(*command)
    first = truth.contents(tmp_path / "out/model")
    (tmp_path / "out/mine.txt").write_text("mine")
    assert "--force" in workbench(*command, code=2).stderr
    assert "source model" in workbench(*command, "--force", "--model", "out/model", code=2).stderr
    workbench(*command, "--force", "--model", tiny.CORPUS, code=1)
    failed = workbench(*command, "--force", "--set", "steps.0.with.size=259", code=1)
    assert "must stay" in (tmp_path / failed.stderr.split()[-1].rstrip(".")).read_text()
    assert truth.contents(tmp_path / "out/model") == first
    assert truth.read_json(tmp_path / "out/report.json")["outcome"] == "done"
    workbench(*command, "--force", "--set", "steps.0.with.size=500")
    assert truth.read_json(tmp_path / "out/model/config.json")["vocab_size"] == 500
    assert (tmp_path / "out/mine.txt").exists()


def test_folders_that_are_not_ours_to_write(workbench, recipe, llama, tmp_path):
    command = ("run", recipe, "--no-eval", "--force", "--out")
    assert "source model" in workbench(*command, llama / "inside", code=2).stderr
    assert not (llama / "inside").exists()
    assert "its own recipe.yaml" in workbench(*command, ".", code=2).stderr
    with FileLock(tmp_path / "busy/.lock"):
        assert "Another run" in workbench(*command, "busy", code=2).stderr


def test_ctrl_c_leaves_no_model_and_the_same_command_then_finishes(workbench, recipe, tmp_path):
    command = [sys.executable, "-m", "workbench", "run", recipe, "--out", tmp_path / "out"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if line.startswith("base: working"))
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == 130
    assert truth.read_json(tmp_path / "out/report.json")["outcome"] == "cancelled"
    assert not (tmp_path / "out/model").exists()
    workbench("run", recipe, "--out", "out", "--no-eval")


def test_dry_runs_and_bad_usage_write_nothing(workbench, recipe, tmp_path):
    plan = json.loads(workbench("run", recipe, "--dry-run", "--json").stdout)
    assert plan["recipe"]["steps"][0]["with"]["rule"] == "closure"
    assert "Did you mean 'seed'" in workbench("run", recipe, "--set", "sed=1", code=2).stderr
    assert "Did you mean 'recipe.yaml'" in workbench("run", "recipe.yml", code=2).stderr
    assert "Did you mean 'inspect'" in workbench("inspct", "x", code=2).stderr
    assert "needs a terminal" in workbench(recipe, code=2, stdin=subprocess.DEVNULL).stderr
    assert list(tmp_path.iterdir()) == [recipe]


def test_inspect_and_eval_give_a_runs_figures(workbench, run, llama, tokenizers):
    english = tiny.SAMPLE / "english.txt"
    result, report = run(
        llama, ("prune", {"size": 500}), evaluate={"domains": {"en": str(english)}}
    )
    options = ("--text", f"en={english}", "--json")
    stages = json.loads(workbench("eval", llama, result, *options).stdout)["stages"]
    for key in ("bits_per_byte", "delta", "interval", "top1", "fertility"):
        expected = report.stages[1].domains["en"][key]
        assert stages[1]["domains"]["en"][key] == pytest.approx(expected, abs=1e-5)
    [stage] = json.loads(workbench("inspect", llama, *options).stdout)["stages"]
    assert stage["stats"] == report.stages[0].stats
    assert stage["domains"]["en"].items() <= report.stages[0].domains["en"].items()
    assert stage["stats"]["parameters"] == truth.stock_model(llama).num_parameters()
    assert re.search(
        r"tokens +1,200", workbench("inspect", tokenizers["spm"] / "tokenizer.model").stdout
    )
