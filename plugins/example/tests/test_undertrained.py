from transformers import AutoTokenizer

from workbench import run_steps
from workbench.testing import check_step
from workbench_undertrained import DropUndertrained


def test_the_step_keeps_the_contract(tmp_path):
    for report in check_step(DropUndertrained(threshold=0.2), tmp_path):
        assert report.stages[1].stats["dropped_tokens"] > 0


def test_the_known_glitch_tokens_of_gpt2_go_and_plain_text_stays(tmp_path, monkeypatch):
    monkeypatch.setenv("WORKBENCH_CACHE", str(tmp_path))
    (tmp_path / "forum.txt").write_text("Thanks to RandomRedditor for the link.")
    evaluate = {"domains": {"forum": str(tmp_path / "forum.txt")}, "metrics": ["undertrained"]}
    model = "openai-community/gpt2"
    report = run_steps(model, DropUndertrained(), out=tmp_path / "out", evaluate=evaluate)

    before, after = map(AutoTokenizer.from_pretrained, (model, report.saved))
    assert 10 < len(before) - len(after) < 100
    assert len(before.tokenize(" TheNitrome")) == 1 < len(after.tokenize(" TheNitrome"))
    assert after.tokenize("The cat sat on the mat.") == before.tokenize("The cat sat on the mat.")
    dropped = {row["token"] for row in report.stages[1].tables["dropped tokens"]}
    assert "·externalToEVA" in dropped
    rates = [
        s.domains["forum"]["metrics"]["undertrained"]["per 1,000 tokens"] for s in report.stages
    ]
    assert rates[0] > rates[1] == 0
