import os
import shutil
import subprocess
import sys
from itertools import count
from pathlib import Path

import pytest

import tiny
from workbench.plugin.registry import Registry
from workbench.recipe.document import RecipeDocument
from workbench.run import runner
from workbench.run.plan import prepare


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    """No test sees another's results or drafts, or the user's."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
    monkeypatch.setenv("WORKBENCH_CACHE", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.setenv("WORKBENCH_DTYPE", "float32")  # As the references, on any processor.


@pytest.fixture(scope="session")
def data():
    if "WORKBENCH_TEST_DATA" not in os.environ:
        pytest.skip("WORKBENCH_TEST_DATA is not set, so there are no real corpora or tokenizers")
    return Path(os.environ["WORKBENCH_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def llama_cpp():
    if not shutil.which("llama-tokenize"):
        if os.environ.get("WORKBENCH_REQUIRE_LLAMA_CPP"):
            pytest.fail("llama.cpp is required, and llama-tokenize is not on the PATH")
        pytest.skip("llama.cpp is not on the PATH, so no exported file is run in it")


@pytest.fixture(scope="session")
def tokenizers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tokenizers")
    return {
        "bytes": tiny.byte_level_tokenizer(folder / "bytes"),
        "llama3": tiny.byte_level_tokenizer(folder / "llama3", 1300, llama3=True),
        "spm": tiny.sentencepiece_tokenizer(folder / "spm"),
    }


@pytest.fixture(scope="session")
def llama(tmp_path_factory, tokenizers):
    """A shared model, for the tests that do not edit theirs."""
    return tiny.model(tmp_path_factory.mktemp("models") / "llama", tokenizers["bytes"])


@pytest.fixture
def registry():
    return Registry.installed()


@pytest.fixture
def run(tmp_path, registry):
    """Run `(name, options)` steps in this process. Gives the model's folder and the report."""
    numbers = count()

    def run(model, *steps, evaluate=None, outcome="done", seed=0, **more):
        entries = [{"use": name, "with": options} for name, options in steps]
        data = {"model": str(model), "seed": seed, "steps": entries, "eval": evaluate, **more}
        recipe = RecipeDocument(data).validate(registry)
        plan = prepare(recipe, evaluate=evaluate is not None, listener=lambda _: None)
        folder = tmp_path / f"run-{next(numbers)}"
        report = runner.execute(plan, folder, force=False, listener=lambda _: None)
        assert report.outcome == outcome, (folder / "log.txt").read_text()
        return folder / "model", report

    return run


@pytest.fixture
def workbench(tmp_path):
    """The command, as a user runs it."""

    def workbench(*arguments, code=0, **options):
        command = [sys.executable, "-m", "workbench", *map(str, arguments)]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, **options)
        assert done.returncode == code, done.stderr
        assert "Traceback" not in done.stderr
        return done

    return workbench


@pytest.fixture
def recipe(tmp_path, llama):
    path = tmp_path / "recipe.yaml"
    path.write_text(
        f"# My recipe\nmodel: {llama}\nsteps:\n  - use: prune\n    with:\n"
        "      size: 700  # small\neval:\n  documents: 2\n"
    )
    return path
