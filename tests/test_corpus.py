import pytest
from pydantic import ValidationError

from workbench import Corpus, WorkbenchError

DOCUMENTS = ["Zażółć\n  gęślą", "two"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "Zażółć\n  gęślą\n\ntwo\n"),
        ("a.TXT", "\ufeff\r\nZażółć\r\n  gęślą\r\n \r\n\r\ntwo"),
        ("a.jsonl", '{"text": "Zażółć\\n  gęślą"}\n{"text": "two"}\n'),
        ("a.JSONL", '\ufeff{"Text": "Zażółć\\n  gęślą"}\r\n\r\n{"text": null}\r\n{"text": "two"}'),
    ],
)
def test_files_as_people_save_them(tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode())
    assert list(Corpus(tmp_path / name).documents()) == DOCUMENTS


def test_folders_and_globs_are_sorted_and_skip_hidden_files(tmp_path):
    base = tmp_path / "odd [name]"
    (base / "text/deep").mkdir(parents=True)
    for name in ("b.txt", "a.txt", "deep/c.md", ".hidden"):
        (base / "text" / name).write_text(name)

    def read(*sources):
        return list(Corpus.model_validate(list(sources), context={"base": base}).documents())

    assert read("text") == read("text/**/*") == ["a.txt", "b.txt", "deep/c.md"]
    assert read("text/b.txt", "text/*.txt") == ["b.txt", "a.txt"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", b'{"text": "a"}\n{"text": \n', r"a\.jsonl:2: not JSON Lines"),
        ("a.jsonl", b'\n{"body": "a"}\n', r"a\.jsonl:2: no 'text' field.*body"),
        ("a.jsonl", b'{"text": 3}\n', r"a\.jsonl:1: 'text' is not a string"),
        ("a.txt", "fine\nżle".encode("cp1250"), r"a\.txt:2: this is not UTF-8"),
        ("a.txt", "wide".encode("utf-16-le"), "UTF-16"),
        ("a.txt", b"\n \n", "no text"),
    ],
)
def test_bad_text_names_the_cause_and_the_place(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(WorkbenchError, match=message):
        list(Corpus(tmp_path / name).running_text())


def test_a_table_is_not_read_as_text(tmp_path):
    (tmp_path / "a.csv").write_text("id,text\n1,a\n")
    with pytest.raises(ValidationError, match=r"is a \.csv file"):
        Corpus(tmp_path)


def test_one_endless_line_is_streamed_and_no_word_is_cut(tmp_path, monkeypatch):
    monkeypatch.setattr("workbench.corpus.BLOCK_CHARACTERS", 1000)
    words = [f"word{number}" for number in range(2000)]
    (tmp_path / "a.txt").write_text(" ".join(words))
    blocks = list(Corpus(tmp_path).running_text())
    assert max(map(len, blocks)) < 1500
    assert {word for block in blocks for word in block.split()} >= set(words)
