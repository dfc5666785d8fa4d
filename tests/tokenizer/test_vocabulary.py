import random
import shutil
from collections import Counter

import pytest
import sentencepiece
from tokenizers import pre_tokenizers

import tiny
import truth
from workbench import WorkbenchError, count_tokens, load_vocabulary
from workbench.tokenizer import spelling
from workbench.tokenizer.statistics import text_statistics, unreachable_tokens

KINDS = ["bytes", "llama3", "spm"]


@pytest.fixture
def folder(tokenizers, tmp_path):
    return shutil.copytree(tokenizers["bytes"], tmp_path / "tokenizer")


def test_byte_spelling_is_that_of_the_tokenizers_library():
    text = "".join(map(chr, [*range(0x900), 0xFFFD, 0x10FFFF]))
    stock = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    [(piece, _)] = stock.pre_tokenize_str(text)
    assert spelling.byte_level_piece(text.encode()) == piece
    assert spelling.byte_level_bytes(piece) == text.encode()


@pytest.mark.parametrize("kind", KINDS)
def test_a_loaded_vocabulary_encodes_as_its_file(tokenizers, kind):
    texts = tiny.random_texts(1)
    stock = truth.tokenizer_file(tokenizers[kind])
    expected = [stock.encode(text, add_special_tokens=False).ids for text in texts]
    assert load_vocabulary(tokenizers[kind]).encode(texts) == expected


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(3))
def test_parents_are_those_of_textbook_bpe(tokenizers, tmp_path, kind, seed):
    shutil.copy(tokenizers[kind] / "tokenizer.json", tmp_path)
    if seed:  # In a shuffled order, many merges never fire.
        shuffle = random.Random(seed).shuffle
        tiny.edit_json(tmp_path / "tokenizer.json", lambda spec: shuffle(spec["model"]["merges"]))
    merges = truth.read_json(tmp_path / "tokenizer.json")["model"]["merges"]
    ranks = {tuple(pair): rank for rank, pair in enumerate(merges)}
    vocabulary = load_vocabulary(tmp_path)
    for piece, (left, right) in zip(vocabulary.pieces, vocabulary.parents, strict=True):
        found = (vocabulary.pieces[left], vocabulary.pieces[right]) if left >= 0 else None
        assert found == truth.last_merge(piece, ranks)


def test_unreachable_tokens_respect_ignore_merges(tokenizers, tmp_path):
    word = load_vocabulary(tokenizers["llama3"]).ids["Ġzyzzyva"]
    assert word not in unreachable_tokens(load_vocabulary(tokenizers["llama3"]))
    shutil.copy(tokenizers["llama3"] / "tokenizer.json", tmp_path)
    tiny.edit_json(tmp_path / "tokenizer.json", lambda s: s["model"].update(ignore_merges=False))
    assert word in unreachable_tokens(load_vocabulary(tmp_path))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(3))
def test_counting_by_word_equals_counting_whole_documents(tokenizers, monkeypatch, kind, seed):
    monkeypatch.setattr("workbench.tokenizer.counting._HELD_CHARACTERS", 5000)
    texts = [*tiny.random_texts(seed, 200), "one <|end|> two <s> three four"]
    stock = truth.tokenizer_file(tokenizers[kind])
    expected = Counter(i for t in texts for i in stock.encode(t, add_special_tokens=False).ids)
    counts = count_tokens(load_vocabulary(tokenizers[kind]), texts)
    assert {id_: n for id_, n in enumerate(counts.tolist()) if n} == expected


def test_counting_sees_tokens_that_span_words(tmp_path):
    file = tiny.sentencepiece_file(tmp_path / "a.model", split_by_whitespace=False)
    vocabulary, texts = load_vocabulary(file), tiny.texts(tiny.CORPUS)
    expected = Counter(id_ for ids in vocabulary.encode(texts) for id_ in ids)
    assert any(b" " in vocabulary.token_bytes[id_].strip() for id_ in expected)
    assert Counter(dict(enumerate(count_tokens(vocabulary, texts).tolist()))) == expected


@pytest.mark.parametrize("kind", KINDS)
def test_fragments_of_characters_encode_to_their_own_bytes(tokenizers, kind):
    vocabulary = load_vocabulary(tokenizers[kind])
    data = "wąż 中文 the".encode()
    fragments = [data[a:b] for a in range(len(data)) for b in range(a + 1, len(data) + 1)]
    encoded = vocabulary.encode_bytes(fragments)
    assert [b"".join(vocabulary.token_bytes[i] for i in ids) for ids in encoded] == fragments


def test_a_model_file_encodes_as_sentencepiece_does(tmp_path):
    file = tiny.sentencepiece_file(tmp_path / "a.model")
    texts = tiny.random_texts(2) + tiny.texts(tiny.SAMPLE)
    stock = sentencepiece.SentencePieceProcessor(model_file=str(file))
    assert load_vocabulary(file).encode(texts) == stock.encode(texts)


def test_unigram_is_refused_by_name(tmp_path):
    file = tiny.sentencepiece_file(tmp_path / "a.model", 900, model_type="unigram")
    with pytest.raises(WorkbenchError, match="Unigram"):
        load_vocabulary(file)


def test_string_merges_truncation_and_tokens_listed_only_in_the_config(folder):
    clean = load_vocabulary(folder)
    truncation = {"direction": "Right", "max_length": 4, "strategy": "LongestFirst", "stride": 0}

    def age(spec):
        spec["model"]["merges"] = [" ".join(pair) for pair in spec["model"]["merges"]]
        spec["truncation"] = truncation

    tiny.edit_json(folder / "tokenizer.json", age)
    extra = {str(len(clean)): {"content": "<|late|>", "special": True, "rstrip": True}}
    tiny.edit_json(folder / "tokenizer_config.json", lambda c: c.update(added_tokens_decoder=extra))
    aged, text = load_vocabulary(folder), tiny.texts(tiny.SAMPLE)[1]
    assert aged.encode([text, "<|late|>  "]) == [*clean.encode([text]), [len(clean)]]


def test_a_dangling_merge_is_named(folder):
    tiny.edit_json(folder / "tokenizer.json", lambda s: s["model"]["merges"].append(["q", "qq"]))
    with pytest.raises(WorkbenchError, match=r"tokenizer\.json: a merge needs 'qq'"):
        load_vocabulary(folder)


def test_text_statistics(tokenizers):
    stock = truth.tokenizer_file(tokenizers["spm"])
    tokens = truth.pieces(stock, ["the old 😀", "山里"])
    flat = tokens[0] + tokens[1]
    figures = text_statistics(load_vocabulary(tokenizers["spm"]), ["the old 😀", "山里"])
    assert figures["fertility"] == len(flat) / 5
    assert figures["bytes_per_token"] == 18 / len(flat)
    assert figures["byte_fallback_rate"] == sum(t.startswith("<0x") for t in flat) / len(flat) > 0
