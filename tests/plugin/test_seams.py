"""A plugin may change any tensor, initialize a transplant, and add a score."""

import json
import math
from typing import ClassVar

import numpy as np
import pytest
import torch

import tiny
import truth
from drop_layer_plugin import workbench_steps as drop_layer_steps
from length_init_plugin import workbench_steps as length_init_steps
from plugin_sources import documented, install
from workbench import Metric, PerItem, Step, Subject, WorkbenchError

TEXT = "The river widened into marsh."
SUPPORT = tiny.ROOT / "tests/support"


@pytest.fixture
def run_twice(workbench, llama, tmp_path):
    """Runs an installed plugin's step, and checks the score, the cache and the saved bytes."""

    def run_twice(plugin, use, options):
        code = (SUPPORT / plugin).read_text()
        assert len(code.splitlines()) < 40
        environment = install(tmp_path / "site", mine=code)
        (tmp_path / "a.txt").write_text(TEXT)
        steps = [{"use": use, "with": options}]
        recipe = {"model": str(llama), "steps": steps, "eval": {"domains": {"mine": "a.txt"}}}
        for out, cached in (("first", False), ("again", True)):
            workbench("run", "-", "--out", out, input=json.dumps(recipe), env=environment)
            stage = truth.read_json(tmp_path / out / "report.json")["stages"][1]
            assert stage["cached"] == cached
        saved = tmp_path / "again/model"
        assert truth.tensors(saved).keys() == truth.tensors(tmp_path / "first/model").keys()
        stock_score = truth.score(saved, [TEXT])[0]
        assert stage["domains"]["mine"]["bits_per_byte"] == pytest.approx(stock_score, rel=1e-3)
        return saved

    return run_twice


def test_a_plugin_drops_a_layer(run_twice, llama):
    assert drop_layer_steps()[0].name == "drop-layer"
    saved = truth.stock_model(run_twice("drop_layer_plugin.py", "drop-layer", {"layer": 0}))
    expected = truth.stock_model(llama)
    del expected.model.layers[0]
    ids = torch.arange(20)[None]
    assert saved.config.num_hidden_layers == len(expected.model.layers)
    torch.testing.assert_close(saved(ids).logits, expected(ids, use_cache=False).logits)


def test_a_plugin_initializes_a_transplant(run_twice, llama, tmp_path):
    assert length_init_steps()[0].name == "length-init"
    tokenizer = {"train": str(tiny.CORPUS / "polish.txt"), "size": 600, "min_documents": 1}
    saved = run_twice("length_init_plugin.py", "length-init", {"tokenizer": tokenizer})
    old, new = (truth.stock_model(f).get_input_embeddings().weight for f in (llama, saved))
    source = truth.tokenizer_file(llama)
    new_tokens = truth.tokenizer_file(saved).get_vocab().items()
    checked = 0
    for piece, id_ in new_tokens:
        if source.token_to_id(piece) is None and piece.replace("Ġ", "").isascii():
            parts = source.model.tokenize(piece)
            expected = sum(old[part.id] * len(part.value) for part in parts) / len(piece)
            torch.testing.assert_close(new[id_], expected)
            checked += 1
    assert checked > 5


@pytest.mark.parametrize("fault", ["config", "tensors"])
def test_tensors_and_config_that_disagree_are_not_saved(run, registry, llama, fault):
    class Half(Step):
        name: ClassVar[str] = "half"

        def run(self, subject, context):
            if fault == "config":
                return subject.with_config(num_hidden_layers=1)
            return subject.with_weights({n: None for n in subject.tensors if ".layers.1." in n})

    registry.steps["half"] = Half
    assert "layers.1" in run(llama, ("half", {}), outcome="failed")[1].error


def test_the_documented_initializer_copies_first_subwords(run, registry, llama):
    scope = {}
    exec(documented("plugins.md", 1), scope)
    registry.steps["first-init"] = scope["FirstInit"]
    tokenizer = {"train": str(tiny.CORPUS / "polish.txt"), "size": 600}
    saved, _ = run(llama, ("first-init", {"tokenizer": tokenizer}))
    old, new = (truth.stock_model(f).get_input_embeddings().weight for f in (llama, saved))
    source, target = truth.tokenizer_file(llama), truth.tokenizer_file(saved)
    for piece, id_ in target.get_vocab().items():
        if not piece.startswith("<"):
            assert torch.equal(new[id_], old[source.model.tokenize(piece)[0].id])


def test_a_per_item_metric_has_options_verdicts_limits_and_the_cache(workbench, llama, tmp_path):
    code = documented("plugins.md", 3).replace(
        "        lengths =", "        open('calls', 'a').write('.')\n        lengths ="
    )
    hook = "from workbench import hookimpl\n@hookimpl\ndef workbench_metrics(): return [Fits]"
    environment = install(tmp_path / "site", fits=f"{code}\n{hook}")
    texts = [f"{'the river ' * n}{n}" for n in range(1, 31)]
    (tmp_path / "a.jsonl").write_text("\n".join(json.dumps({"text": text}) for text in texts))
    recipe = {
        "model": str(llama),
        "steps": [{"use": "prune", "with": {"size": 300}}],
        "eval": {"metrics": {"use": "fits", "with": {"tokens": 60}}, "domains": {"a": "a.jsonl"}},
    }
    workbench("run", "-", "--out", "out", input=json.dumps(recipe), env=environment)
    before, after = (
        np.array([len(truth.tokenizer_file(folder).encode(text)) <= 60 for text in texts], float)
        for folder in (llama, tmp_path / "out/model")
    )
    scores = truth.read_json(tmp_path / "out/report.json")["stages"][1]["domains"]["a"]
    assert scores["metrics"] == {"fits": {"documents": pytest.approx(after.mean())}}
    change = scores["metric_changes"]["fits"]["documents"]
    assert change["delta"] == pytest.approx((after - before).mean())
    assert change["verdict"] == "worse"
    students = 2.045 * (after - before).std(ddof=1) / math.sqrt(30)
    assert change["interval"][1] - change["delta"] == pytest.approx(students, rel=0.25)
    assert f"{change['delta']:+.3f}" in (tmp_path / "out/report.md").read_text()

    limited = ("out/recipe.yaml", "--set", "limits.metrics={fits: 0.01}")
    assert (
        "'fits: documents' on a is worse"
        in workbench("run", *limited, env=environment, code=1).stderr
    )
    assert "needs scores" in workbench("run", *limited, "--no-eval", env=environment, code=2).stderr
    assert (tmp_path / "calls").read_text() == ".."
    workbench("run", "out/recipe.yaml", "--set", "eval.metrics.0.with.tokens=9", env=environment)
    assert (tmp_path / "calls").read_text() == "...."
    misspelt = ("out/recipe.yaml", "--set", "eval.metrics.0.with.token=9")
    assert "token" in workbench("run", *misspelt, env=environment, code=2).stderr


@pytest.mark.parametrize(
    ("score", "cause"),
    [
        (lambda subject: PerItem([]), "0 values"),
        (lambda subject: PerItem([math.nan]), "not finite"),
        (lambda subject: PerItem([1.0] * subject.rows), "cannot be paired"),
    ],
)
def test_a_metric_with_unusable_items_is_named(run, registry, llama, score, cause):
    class Odd(Metric):
        name = "odd"

        def measure(self, subject, documents):
            return {"items": score(subject)}

    registry.metrics["odd"] = Odd
    evaluate = {"documents": 1, "metrics": "odd"}
    error = run(llama, ("prune", {"size": 300}), evaluate=evaluate, outcome="failed")[1].error
    assert "Metric odd" in error
    assert cause in error


def _noisy(subject):
    name, generator = "model.norm.weight", np.random.default_rng(0)
    return subject.with_weights({name: lambda: generator.normal(size=subject.shapes[name])})


def _trained_in_place(subject):
    subject.torch_model().model.norm.weight.mul_(3)
    weight = lambda: subject.torch_model().model.norm.weight.numpy()  # noqa: E731
    return subject.with_weights({"model.norm.weight": weight})


def _by_short_name(subject):
    return subject.with_weights({"embed_tokens.weight": subject.embedding * 2})


def _reusing_a_dict(subject):
    rope = subject.text_config["rope_parameters"] | {"rope_theta": np.float32(2)}
    result = subject.with_config(rope_parameters=rope)
    rope["rope_theta"] = 10_000
    return result


@pytest.mark.parametrize("edit", [_noisy, _trained_in_place, _by_short_name, _reusing_a_dict])
def test_an_edit_is_saved_as_it_was_scored(run, registry, llama, tmp_path, edit):
    class Edit(Step):
        name: ClassVar[str] = "edit"

        def run(self, subject, context):
            return edit(subject)

    registry.steps["edit"] = Edit
    (text := tmp_path / "a.txt").write_text(TEXT)
    saved, report = run(llama, ("edit", {}), evaluate={"domains": {"a": str(text)}})
    scores = report.stages[1].domains["a"]
    assert abs(scores["delta"]) > 1e-3
    assert scores["bits_per_byte"] == pytest.approx(truth.score(saved, [TEXT])[0], rel=1e-4)


@pytest.mark.parametrize("key", ["vocab_size", "num_layers", "rope_theta"])
def test_a_setting_that_would_do_nothing_is_refused(llama, key):
    with pytest.raises(WorkbenchError, match=key):
        Subject.load(str(llama)).with_config(**{key: 5})


def test_a_tensor_of_the_wrong_shape_is_named(llama):
    subject = Subject.load(str(llama)).with_weights({"model.norm.weight": np.ones(3)})
    with pytest.raises(WorkbenchError, match=r"model\.norm\.weight is \[3\]"):
        subject.torch_model()
