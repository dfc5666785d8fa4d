"""The Python API, the recipes' schema, the shell's completion and the generated docs."""

import json
import os
import re
import runpy
from typing import ClassVar

import numpy as np
import pytest
from jsonschema import Draft202012Validator

import tiny
import truth
from plugin_sources import documented
from workbench import Step, WorkbenchError, count_tokens, run_recipe, run_steps
from workbench.recipe.document import from_yaml
from workbench.recipe.json_schema import recipe_schema


def test_python_gives_what_the_command_does(workbench, recipe, llama, tmp_path, capsys):
    expected = json.loads(workbench("run", recipe, "--json", "--out", "command").stdout)
    content = from_yaml(recipe.read_text(), "recipe")
    step, sample = ("prune", {"size": 700}), {"documents": 2}
    for report in (
        run_recipe(recipe, out=tmp_path / "file", quiet=True),
        run_recipe(content, out=tmp_path / "content", quiet=True),
        run_steps(llama, step, evaluate=sample, out=tmp_path / "steps", quiet=True),
    ):
        figures = json.loads(report.model_dump_json())["stages"][1]["domains"]
        assert figures == expected["stages"][1]["domains"]
    assert truth.contents(tmp_path / "steps/model") == truth.contents(tmp_path / "command/model")
    assert capsys.readouterr() == ("", "")


def test_a_step_that_is_defined_again_runs_again_and_a_failure_raises(llama, tmp_path):
    def defined(size):
        class Cut(Step):
            name: ClassVar[str] = "cut"

            def run(self, subject, context):
                return subject.keeping(range(size))

        return run_steps(llama, Cut(), out=tmp_path / "out", evaluate=False, force=True)

    assert defined(400).stages[1].stats["vocab_size"] < defined(900).stages[1].stats["vocab_size"]
    assert defined(400).stages[1].stats["unreachable"] == 0
    with pytest.raises(WorkbenchError, match=r"Step 1 \(cut\): 1503 is not among"):
        defined(9000)
    with pytest.raises(WorkbenchError, match="Did you mean 'size'"):
        run_steps(llama, ("prune", {"sise": 700}))


def test_the_documented_script_runs(tokenizers, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    tiny.model(tmp_path / tiny.SMOL, tokenizers["bytes"])  # A path wins over a hub name.
    (tmp_path / "script.py").write_text(documented("python.md").replace("32000", "700"))
    runpy.run_path("script.py")
    assert re.fullmatch(r"(\w+ [+-]\d\.\d{3}\n){7}", capsys.readouterr().out)


def written_recipes():
    yield from (path.read_text() for path in (tiny.ROOT / "recipes").rglob("*.yaml"))
    for page in [tiny.ROOT / "README.md", *(tiny.ROOT / "docs").rglob("*.md")]:
        blocks = re.findall(r"```yaml\n(.*?)```", page.read_text(), re.S)
        yield from (block for block in blocks if "model:" in block and "undertrained" not in block)


def test_the_schema_takes_every_recipe_of_ours_and_finds_mistakes(registry, run, llama):
    Draft202012Validator.check_schema(schema := recipe_schema(registry))
    validator = Draft202012Validator(schema)
    pinned = run(llama, ("prune", {"size": 700}))[0].with_name("recipe.yaml").read_text()
    for text in [*written_recipes(), pinned, "model: a\nsteps: [{use: export-gguf, with: }]"]:
        validator.validate(from_yaml(text, "recipe"))
    for step in ("{use: prun}", "{use: prune, with: {sise: 5}}", "{use: heal, with: {tokens: 5}}"):
        for key in (f"steps: [{step}]", f"variants: {{a: [{step}]}}"):
            assert not validator.is_valid(from_yaml(f"model: a\n{key}", "recipe"))


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("new", "new-plugin"), ("run --dry", "--dry-run"), ("plugins om", "omp-init")],
)
def test_the_shell_completes(workbench, typed, offered):
    asked = {"_WORKBENCH_COMPLETE": "complete_bash", "COMP_WORDS": f"workbench {typed}"}
    environment = os.environ | asked | {"COMP_CWORD": str(len(typed.split()))}
    assert workbench(env=environment).stdout.split() == [offered]


def test_each_step_has_a_page_with_its_present_options():
    pages = runpy.run_path(tiny.ROOT / "docs/reference.py")["pages"]()
    assert pages.keys() == set((tiny.ROOT / "docs/steps").glob("*.md"))
    for path, text in pages.items():
        assert path.read_text() == text, "Run `make reference`."


def test_the_docs_link_to_what_exists():
    for page in [*tiny.ROOT.glob("*.md"), *(tiny.ROOT / "docs").rglob("*.md")]:
        for place, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / place if place else page
            assert target.exists(), (page, place)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
                slugs = [re.sub(r"[^\w -]", "", one).replace(" ", "-") for one in headings]
                assert anchor in slugs, (page, place, anchor)


def test_a_step_s_own_figures_tables_and_files_reach_the_reports(llama, tmp_path):
    class Count(Step):
        name: ClassVar[str] = "count"

        def run(self, subject, context):
            counts = count_tokens(subject.vocabulary, ["the river"])
            (context.scratch / "state").write_text("")
            context.record(seen=counts.sum())
            context.table("commonest", [{"id": counts.argmax(), "share": np.float32(0.5)}])
            context.output("counts.txt").write_text(str(counts.sum()))
            return subject

    domains = {"domains": {"own": tiny.SAMPLE / "latex.txt"}}
    report = run_steps(llama, Count(), out=tmp_path / "out", evaluate=domains)
    tokens = len(truth.tokenizer_file(llama).encode("the river"))
    assert (
        report.stages[1].stats["seen"] == int((tmp_path / "out/counts.txt").read_text()) == tokens
    )
    for name in ("report.md", "report.html"):
        text = (tmp_path / "out" / name).read_text()
        assert all(part in text for part in ("count: commonest", "0.5000", "counts.txt"))


def test_device_and_dtype_hold_for_one_call_alone(llama, tmp_path):
    def runtime(out, **settings):
        sample = {"documents": 1}
        return run_steps(llama, evaluate=sample, out=tmp_path / out, quiet=True, **settings).runtime

    environment = dict(os.environ)
    assert runtime("half", device="cpu", dtype="bfloat16")["dtype"] == "bfloat16"
    assert runtime("default")["dtype"] == "float32"
    assert {k for k in os.environ if k.startswith("WORKBENCH")} <= environment.keys()
