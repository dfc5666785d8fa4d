import json
import unicodedata

import pytest

import tiny
import truth
from workbench import WorkbenchError

KINDS = ["bytes", "llama3", "spm"]
ENGLISH = tiny.CORPUS / "english.txt"


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("seed", "rule"), [(0, "closure"), (1, "closure"), (2, "merge-inputs")])
def test_the_corpus_keeps_its_tokens_and_no_text_is_lost(
    run, tokenizers, tmp_path, kind, seed, rule
):
    source = tiny.model(tmp_path / "source", tokenizers[kind])
    texts = [*tiny.random_texts(seed, 15), "a zyzzyva"]
    corpus = tmp_path / "corpus.jsonl"
    corpus.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    result, _ = run(source, ("prune", {"corpus": corpus, "rule": rule}))
    before, after = truth.tokenizer_file(source), truth.tokenizer_file(result)
    assert after.get_vocab_size() < before.get_vocab_size()
    assert truth.pieces(after, texts) == truth.pieces(before, texts)
    assert after.encode("framed").tokens[0] == before.encode("framed").tokens[0] or kind == "bytes"
    truth.assert_no_new_loss(source, result, tiny.random_texts(seed + 10))
    truth.assert_kept_logits_unchanged(source, result, texts[0])


def test_each_rule_keeps_what_its_definition_says(run, llama):
    spec = truth.read_json(llama / "tokenizer.json")
    parents = {left + right: (left, right) for left, right in spec["model"]["merges"]}
    stock = truth.tokenizer_file(llama)
    chats = [f"<|start|>{role}\na<|end|>\n" for role in ("user", "assistant", "system")]
    seen = {piece for text in truth.pieces(stock, [ENGLISH.read_text(), *chats]) for piece in text}
    always = {piece for piece in stock.get_vocab() if piece not in parents}

    def ancestry(piece):
        return {piece}.union(*map(ancestry, parents.get(piece, ())))

    expected = {
        "closure": always.union(*map(ancestry, seen)),
        "merge-inputs": (always | seen).union(*parents.values()),
    }
    for rule, pieces in expected.items():
        result, _ = run(llama, ("prune", {"corpus": ENGLISH, "rule": rule}))
        assert truth.tokenizer_file(result).get_vocab().keys() == pieces


@pytest.mark.parametrize("kind", KINDS)
def test_sizes_are_exact_nested_and_reachable(run, tokenizers, tmp_path, kind):
    source = tiny.model(tmp_path / "source", tokenizers[kind])
    smaller = set()
    for size in (400, 650, 1150):
        result, report = run(source, ("prune", {"corpus": ENGLISH, "size": size}))
        kept = set(truth.tokenizer_file(result).get_vocab())
        assert len(kept) == size
        assert smaller < kept
        assert report.stages[1].stats["unreachable"] <= report.stages[0].stats["unreachable"]
        smaller = kept


def test_min_count_drops_rare_words_unless_they_are_kept(run, llama, tmp_path):
    corpus = tmp_path / "corpus.txt"
    corpus.write_text("a water water water the para")
    result, _ = run(llama, ("prune", {"corpus": corpus, "min_count": 3, "keep": ["para"]}))
    before, after = (truth.tokenizer_file(f).get_vocab().keys() for f in (llama, result))
    assert {"Ġwater", "Ġthe", "Ġpara"} <= before
    assert {"Ġwater", "Ġthe", "Ġpara"} & after == {"Ġwater", "Ġpara"}


@pytest.mark.parametrize("kind", KINDS)
def test_scripts_need_no_corpus(run, tokenizers, tmp_path, kind):
    source = tiny.model(tmp_path / "source", tokenizers[kind])
    result, _ = run(source, ("prune", {"scripts": "latin"}))
    before, after = truth.tokenizer_file(source), truth.tokenizer_file(result)
    latin = tiny.texts(tiny.CORPUS)
    assert truth.pieces(after, latin) == truth.pieces(before, latin)
    letters = "".join(after.decode([id_]) for id_ in range(after.get_vocab_size()))
    assert not [c for c in letters if unicodedata.name(c, "").startswith(("CYRILLIC", "CJK"))]
    truth.assert_no_new_loss(source, result, tiny.texts(tiny.SAMPLE))


def test_too_small_a_size_says_how_small_it_can_be(run, llama):
    with pytest.raises(WorkbenchError, match="at least 259 tokens"):
        run(llama, ("prune", {"size": 100}))
    result, report = run(llama, ("prune", {"size": 259}), outcome="failed")
    assert not result.exists()
    least = int(report.error.split("but ")[1].split()[0])
    assert run(llama, ("prune", {"size": least}))[1].stages[1].stats["vocab_size"] == least
