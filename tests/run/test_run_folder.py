"""A run deletes only what a run wrote, and publishes only what is on disk."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier
from typing import ClassVar

import pytest

import tiny
import truth
from workbench import Step, WorkbenchError, run_recipe, run_steps
from workbench.recipe.document import from_yaml
from workbench.run.follow import Follower

RELEASED = tiny.ROOT / "tests/fixtures/released-4ce25be"
EXPORT = ("export-gguf", {"type": "q8_0"})


@pytest.fixture
def out(tmp_path):
    return tmp_path / "proj"


@pytest.fixture
def prune(llama, out):
    def prune(size=700, *more, force=False):
        steps = (("prune", {"size": size}), *more)
        return run_steps(llama, *steps, out=out, evaluate=False, force=force, quiet=True)

    return prune


def everything(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path: path.read_bytes() for path in files if not path.name.startswith(".")}


@pytest.mark.parametrize("force", [False, True])
def test_a_model_of_the_users_in_a_failed_runs_folder_stays(prune, llama, out, force):
    with pytest.raises(WorkbenchError, match="must stay"):
        prune(259)
    shutil.copytree(llama, out / "model")
    before = everything(out)
    with pytest.raises(WorkbenchError, match=r"no run wrote.*model/"):
        prune(force=force)
    assert everything(out) == before


@pytest.mark.parametrize(
    "name", ["model/notes.txt", "model/config.json", "model/adapter/a.bin", "report.md", "log.txt"]
)
def test_force_deletes_nothing_that_was_added_or_edited(prune, out, name):
    prune()
    (out / name).parent.mkdir(exist_ok=True)
    (out / name).write_text("mine")
    before = everything(out)
    with pytest.raises(WorkbenchError, match=name):
        prune(600, force=True)
    assert everything(out) == before
    (out / name).unlink()
    assert prune(600, force=True).stages[1].stats["vocab_size"] == 600


def test_large_weights_that_were_trained_in_place_stay(prune, out, monkeypatch):
    monkeypatch.setattr("workbench.run.manifest._LARGEST_HASHED", 100_000)
    prune()
    prune(force=True)
    weights = out / "model/model.safetensors"
    os.utime(weights, (0, weights.stat().st_mtime + 60))
    with pytest.raises(WorkbenchError, match=r"model\.safetensors"):
        prune(force=True)


def test_a_file_of_the_users_under_an_exports_name_stays(prune, out):
    (name,) = prune(700, EXPORT).files
    (out / name).write_text("mine")
    (other,) = prune(600, EXPORT, force=True).files
    assert (out / name).read_text() == "mine"
    assert (out / other).read_bytes().startswith(b"GGUF")


def test_what_appears_while_a_run_is_replaced_stays(prune, out):
    class Meanwhile(Step):
        name: ClassVar[str] = "meanwhile"

        def run(self, subject, context):
            (out / "model/notes.txt").write_text("mine")
            return subject

    prune()
    with pytest.raises(WorkbenchError, match=r"notes\.txt.*waits in"):
        prune(600, Meanwhile(), force=True)
    assert (out / "model/notes.txt").read_text() == "mine"
    assert truth.read_json(out / ".replacement/model/config.json")["vocab_size"] == 600


@pytest.mark.parametrize("kept", [-1, -30, 0, None])
def test_a_whole_model_needs_force_whatever_became_of_the_events(prune, out, kept):
    prune()
    model, events = truth.contents(out / "model"), out / "events.jsonl"
    if kept is None:
        events.unlink()
    else:
        events.write_bytes(events.read_bytes()[:kept])
    with pytest.raises(WorkbenchError, match="--force"):
        prune(600)
    assert truth.contents(out / "model") == model
    prune(600, force=True)
    assert truth.read_json(out / "model/config.json")["vocab_size"] == 600
    assert Follower(out).report.outcome == "done"


def test_data_is_on_disk_before_each_rename(prune, out, monkeypatch):
    flushed, published = set(), []
    fsync = os.fsync

    def note_flush(descriptor):
        fsync(descriptor)
        stat = os.fstat(descriptor)
        flushed.add((stat.st_ino, stat.st_size))

    def checked(rename):
        def checked_rename(source, target):
            source = Path(source)
            staged = any(part.endswith(".partial") for part in Path(target).parts)
            # numba renames its own cache files when it first compiles the export's kernels.
            if not staged and Path(target).suffix not in (".nbi", ".nbc"):
                stats = (path.stat() for path in (source, *source.rglob("*")))
                assert {(stat.st_ino, stat.st_size) for stat in stats} <= flushed, target
                published.append(Path(target).name)
            rename(source, target)

        return checked_rename

    monkeypatch.setattr(os, "fsync", note_flush)
    for name in ("rename", "replace"):
        monkeypatch.setattr(os, name, checked(getattr(os, name)))
    prune(700, EXPORT)
    prune(600, EXPORT, force=True)
    assert published.count("model") == published.count("llama-q8_0.gguf") == 3


def test_runs_that_start_in_one_second_get_a_folder_each(llama, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_steps(llama, evaluate=False, quiet=True)  # Imports are not what is raced.
    together = Barrier(3)

    def start(_):
        together.wait()
        return run_steps(llama, evaluate=False, quiet=True).saved

    with ThreadPoolExecutor(3) as pool:
        assert len(set(pool.map(start, range(3)))) == 3


@pytest.fixture
def released(tmp_path):
    """A project that 4ce25be ran in, as if it had been made here."""
    project = shutil.copytree(RELEASED, tmp_path / "project", copy_function=shutil.copyfile)
    recipe = project / "run/recipe.yaml"
    recipe.write_text(recipe.read_text().replace("/project/", f"{project}/"))
    return project


def test_a_released_run_folder_opens_whole(released, workbench):
    stored = truth.read_json(released / "run/report.json")
    opened = Follower(released / "run").report.model_dump(mode="json")
    assert {key: opened[key] for key in stored} == stored
    assert "export-gguf" in workbench("watch", released / "run").stdout


@pytest.mark.parametrize("recipe", ["recipe.yaml", "run/recipe.yaml"])
def test_a_released_recipe_replays_to_the_same_model_and_scores(released, tmp_path, recipe):
    report = run_recipe(released / recipe, out=tmp_path / "again", quiet=True)
    for name in ("model/model.safetensors", "model/tokenizer.json", "model/token_map.json"):
        assert (tmp_path / "again" / name).read_bytes() == (released / "run" / name).read_bytes()
    (name,) = report.files
    assert (tmp_path / "again" / name).stat().st_size == (released / "run" / name).stat().st_size
    stored = truth.read_json(released / "run/report.json")
    for stage, then in zip(report.stages, stored["stages"], strict=True):
        for domain, figures in then["domains"].items():
            bits = stage.domains[domain]["bits_per_byte"]
            assert bits == pytest.approx(figures["bits_per_byte"], rel=1e-4)


def test_a_released_run_is_replaced_with_force_unless_the_user_added_to_it(released):
    def replace(force):
        content = from_yaml((released / "run/recipe.yaml").read_text(), "recipe")
        return run_recipe(content, out=released / "run", force=force, quiet=True)

    with pytest.raises(WorkbenchError, match="--force"):
        replace(False)
    shutil.copy2(tiny.CORPUS / "polish.txt", released / "run/model")
    with pytest.raises(WorkbenchError, match="no run wrote"):
        replace(True)
    (released / "run/model/polish.txt").unlink()
    assert replace(True).files == ["source-q8_0.gguf"]


def test_force_keeps_weights_that_only_a_date_vouches_for(prune, out):
    prune()
    (out / ".written.json").unlink()
    (out / "model/model.safetensors").write_text("fine-tuned")
    (out / "events.jsonl").touch()
    prune(force=True)
    assert (out / "previous-model/model.safetensors").read_text() == "fine-tuned"
    assert (out / "model/model.safetensors").stat().st_size > 1000


def test_an_edited_recipe_replays_into_its_own_folder_and_is_kept(prune, out):
    prune()
    edited = (out / "recipe.yaml").read_text() + "# My note.\n"
    (out / "recipe.yaml").write_text(edited)
    run_recipe(out / "recipe.yaml", out=out, force=True, evaluate=False, quiet=True)
    assert (out / "previous-recipe.yaml").read_text() == edited


def test_a_variant_that_the_user_added_to_is_not_left_stale(llama, out):
    variants = {"a": [{"use": "prune", "with": {"size": 400}}]}
    recipe = {"model": str(llama), "variants": variants}
    run_recipe(recipe, out=out, evaluate=False, quiet=True)
    (out / "model-a/notes.txt").write_text("mine")
    with pytest.raises(WorkbenchError, match=r"notes\.txt"):
        run_recipe(recipe, out=out, evaluate=False, quiet=True, force=True)
