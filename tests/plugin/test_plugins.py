import ast
import json
import subprocess
import sys
from typing import ClassVar

import numpy as np
import pytest

import tiny
import truth
import workbench as public
from plugin_sources import documented, install
from workbench.plugin.registry import Registry
from workbench.testing import check_step


def test_the_documented_plugin_runs_and_broken_ones_stop_nothing(workbench, llama, tmp_path):
    example = documented("plugins.md")
    environment = install(
        tmp_path / "site",
        good=example,
        absent="import no_such_library",
        misspelt=example.replace("workbench_steps", "workbench_step"),
        clash=example.replace('"drop-long"', '"prune"'),
        unmarked=example.replace("@hookimpl", ""),
        nameless=example.replace('name: ClassVar[str] = "drop-long"', ""),
        leaving="print('Hello'); raise SystemExit(3)",
    )
    listing = json.loads(workbench("plugins", "--json", env=environment).stdout)
    assert [s["name"] for s in listing["steps"]] == [
        *("add-words", "calibrate", "drop-long", "drop-parts", "export-gguf", "extend"),
        *("fvt-init", "heal", "omp-init", "prune", "random-init"),
    ]
    assert "no_such_library" in listing["broken"]["absent"]
    assert "workbench_step" in listing["broken"]["misspelt"]
    assert "taken" in listing["broken"]["clash"]
    assert "@hookimpl" in listing["broken"]["unmarked"]
    assert "needs a name" in listing["broken"]["nameless"]
    assert "SystemExit" in listing["broken"]["leaving"]
    assert (
        "longest (integer, default 16)" in workbench("plugins", "drop-long", env=environment).stdout
    )

    recipe = f"model: {llama}\nsteps: [{{use: drop-long, with: {{longest: 3}}}}]"
    done = workbench("run", "-", "--no-eval", "--out", "out", input=recipe, env=environment)
    assert "dropped tokens" in done.stdout
    assert "Ġwater" not in truth.tokenizer_file(tmp_path / "out/model").get_vocab()
    truth.assert_kept_logits_unchanged(llama, tmp_path / "out/model", "The river")


def test_a_switch_leaves_other_plugins_unimported(workbench, llama, tmp_path):
    environment = install(tmp_path / "site", good=documented("plugins.md"), absent="import nothing")
    listing = json.loads(workbench("--no-plugins", "plugins", "--json", env=environment).stdout)
    assert {step["plugin"]["name"] for step in listing["steps"]} == {"vocab-workbench"}
    assert not listing["broken"]
    recipe = f"model: {llama}\nsteps: [{{use: drop-long}}]"
    done = workbench("run", "-", "--no-plugins", input=recipe, env=environment, code=2)
    assert "switched off" in done.stderr


def test_a_failure_names_its_plugin_and_a_replay_its_other_version(workbench, llama, tmp_path):
    failing = documented("plugins.md").replace("len(tokens) -", "1 // (self.longest - 5) -")
    environment = install(tmp_path / "site", good=failing)
    (tmp_path / "r.yaml").write_text(f"model: {llama}\nsteps: [{{use: drop-long}}]")
    setting = ("--set", "steps.0.with.longest=5")
    done = workbench("run", "r.yaml", "--no-eval", *setting, env=environment, code=1)
    assert "(drop-long, from the plugin extra 1.0): ZeroDivisionError" in done.stderr

    def notes(recipe, out):
        done = workbench("run", recipe, "--no-eval", "--json", "--out", out, env=environment)
        return json.loads(done.stdout)["stages"][0]["messages"]

    assert notes("r.yaml", "first") == []
    assert "extra 1.0" in (tmp_path / "first/report.md").read_text()
    (tmp_path / "site/extra-1.0.dist-info/METADATA").write_text("Name: extra\nVersion: 1.1\n")
    (note,) = notes("first/recipe.yaml", "second")
    assert "extra 1.0, and this is 1.1" in note
    assert "extra: '1.1'" in (tmp_path / "second/recipe.yaml").read_text()


def test_the_documented_metric_shows_for_each_stage(workbench, llama, tmp_path):
    environment = install(tmp_path / "site", lengths=documented("plugins.md", 2))
    (tmp_path / "a.txt").write_text(text := "The river widened into marsh.")
    recipe = {
        "model": str(llama),
        "steps": [{"use": "prune", "with": {"size": 300}}],
        "eval": {"metrics": "longest", "domains": {"mine": "a.txt"}},
    }
    workbench("run", "-", "--out", "out", input=json.dumps(recipe), env=environment)
    stages = truth.read_json(tmp_path / "out/report.json")["stages"]
    for stage, folder in zip(stages, (llama, tmp_path / "out/model"), strict=True):
        tokens = len(truth.tokenizer_file(folder).encode(text))
        assert stage["domains"]["mine"]["metrics"] == {"longest": {"document, in tokens": tokens}}
    for name in ("report.md", "report.html"):
        assert "Longest: document, in tokens" in (tmp_path / "out" / name).read_text()
    assert "- longest" in (tmp_path / "out/recipe.yaml").read_text()
    done = workbench("eval", llama, "--metric", "longst", env=environment, code=2)
    assert "Did you mean 'longest'?" in done.stderr


def test_a_new_plugin_needs_a_free_name_and_folder(workbench, tmp_path):
    workbench("new-plugin", "My_step2")
    written = tmp_path / "My_step2/workbench_my_step2/__init__.py"
    assert 'name: ClassVar[str] = "My_step2"' in written.read_text()
    written.write_text("# Mine")
    for name, cause in [("My_step2", "exists"), ("prune", "taken"), ("../up", "letter")]:
        assert cause in workbench("new-plugin", name, code=2).stderr
    assert written.read_text() == "# Mine"
    assert [path.name for path in tmp_path.iterdir()] == ["My_step2"]


BUILT_IN = [
    n for n, s in Registry.installed().steps.items() if "workbench_plugins." in s.__module__
]


@pytest.mark.parametrize("name", BUILT_IN)
def test_each_built_in_step_keeps_the_contract(name, registry, llama, tokenizers, tmp_path):
    corpus = tiny.shuffled_words(tmp_path / "corpus.txt", 0, 40)
    options = {
        "add-words": {"corpus": corpus, "count": 5, "gate": False, "refine_tokens": 500},
        "calibrate": {"corpus": corpus},
        "drop-parts": {},
        "export-gguf": {},
        "extend": {"corpus": corpus, "count": 20},
        "fvt-init": {"tokenizer": tokenizers["spm"]},
        "heal": {"corpus": corpus, "tokens": 1000},
        "omp-init": {"donor": llama, "k": 4},
        "prune": {"size": 600},
        "random-init": {"tokenizer": tokenizers["bytes"]},
    }
    after = [registry.steps["extend"](**options["extend"])] * (name in ("calibrate", "heal"))
    reports = check_step(registry.steps[name](**options[name]), tmp_path, after=after)
    assert [report.stages[-1].step for report in reports] == [name, name]


@pytest.mark.parametrize(
    ("fault", "rule"),
    [("chance", "context.seed"), ("source", "source model")],
)
def test_the_contract_catches(fault, rule, tmp_path):
    class Faulty(public.Step):
        """It breaks one rule."""

        name: ClassVar[str] = "faulty"

        def run(self, subject, context):
            if fault == "source":
                (subject.checkpoint.folder / "notes.txt").touch()
            row = np.random.default_rng(None if fault == "chance" else 0).random((1, 32))
            return subject.with_rows(np.array([300]), {subject.embedding_name: row})

    with pytest.raises(AssertionError, match=rule):
        check_step(Faulty(), tmp_path)


def test_built_in_plugins_use_only_the_public_api():
    imports = [
        node
        for file in tiny.ROOT.glob("plugins/**/workbench_*/**/*.py")
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "workbench"
    ]
    assert {node.module for node in imports} == {"workbench"}
    assert {alias.name for node in imports for alias in node.names} <= set(public.__all__)
    assert all(getattr(public, name) for name in public.__all__)


def modules_after(code):
    code += "; import sys; print(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", code], text=True).split())


def test_the_app_imports_no_model_library_and_the_runner_no_app():
    app = modules_after("import workbench.cli, workbench.tui.app as a; a.Registry.installed()")
    assert not app & {"torch", "transformers", "numpy", "tokenizers"}
    headless = modules_after("import workbench.cli.output, workbench.run.scripting")
    assert not headless & {"torch", "transformers", "textual"}
