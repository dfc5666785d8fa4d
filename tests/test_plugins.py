import ast
import json
import os
import re
import subprocess
import sys

import tiny
import truth
import workbench as public


def install(folder, **modules):
    """Make the modules an installed distribution, for a process with this environment."""
    info = folder / "extra-1.0.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: extra\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(
        "[workbench]\n" + "".join(f"{m} = {m}\n" for m in modules)
    )
    for name, code in modules.items():
        (folder / f"{name}.py").write_text(code)
    return os.environ | {"PYTHONPATH": str(folder)}


def test_the_documented_plugin_runs_and_broken_ones_stop_nothing(workbench, llama, tmp_path):
    example = re.search(r"```python\n(.*?)```", (tiny.ROOT / "docs/plugins.md").read_text(), re.S)[
        1
    ]
    environment = install(
        tmp_path / "site",
        good=example,
        absent="import no_such_library",
        misspelt=example.replace("workbench_steps", "workbench_step"),
        clash=example.replace('"drop-long"', '"prune"'),
    )
    listing = json.loads(workbench("plugins", "--json", env=environment).stdout)
    assert [s["name"] for s in listing["steps"]] == [
        *("add-words", "calibrate", "drop-long", "drop-parts", "export-gguf", "extend"),
        *("fvt-init", "heal", "omp-init", "prune", "random-init"),
    ]
    assert "no_such_library" in listing["broken"]["absent"]
    assert "workbench_step" in listing["broken"]["misspelt"]
    assert "taken" in listing["broken"]["clash"]
    assert (
        "longest (integer, default 16)" in workbench("plugins", "drop-long", env=environment).stdout
    )

    recipe = f"model: {llama}\nsteps: [{{use: drop-long, with: {{longest: 3}}}}]"
    done = workbench("run", "-", "--no-eval", "--out", "out", input=recipe, env=environment)
    assert "long tokens" in done.stdout
    assert "Ġwater" not in truth.tokenizer_file(tmp_path / "out/model").get_vocab()
    truth.assert_kept_logits_unchanged(llama, tmp_path / "out/model", "The river")


def test_built_in_plugins_use_only_the_public_api():
    imports = [
        node
        for file in tiny.ROOT.glob("plugins/**/*.py")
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
    headless = modules_after("import workbench.cli.output, workbench.runs.runner")
    assert not headless & {"torch", "transformers", "textual"}
