import bz2
import csv
import gzip
import json
import lzma
import math
import random
import shutil

import pyarrow.parquet
import pytest
from pydantic import ValidationError

import tiny
from workbench import Corpus, WorkbenchError

DOCUMENTS = ["Zażółć\n  gęślą", "two"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "Zażółć\n  gęślą\n\ntwo\n"),
        ("a.TXT", "\ufeff\r\nZażółć\r\n  gęślą\r\n \r\n\r\ntwo"),
        ("news.pl", "Zażółć\r\n  gęślą\r\n\r\ntwo"),
        ("opus.so", "Zażółć\n  gęślą\n\ntwo\n"),
        ("opus.pt", "Zażółć\n  gęślą\n\ntwo\n"),
        ("a.jsonl", '{"text": "Zażółć\\n  gęślą"}\n{"text": "two"}\n'),
        ("a.JSONL", '\ufeff{"Text": "Zażółć\\n  gęślą"}\r\n\r\n{"text": null}\r\n{"text": "two"}'),
        ("a.csv", 'id,text\n1,"Zażółć\n  gęślą"\n2,two\n'),
        ("a.csv", 'id, text\n1, "Zażółć\n  gęślą"\n2, two\n'),
        ("a.CSV", '\ufeffsep=;\r\n Text ;id\r\n"Zażółć\r\n  gęślą";1\r\n;\r\n\r\ntwo;2;'),
        ("a.tsv", 'Corpus\t\n\nid\ttext\n1\t"Zażółć\n  gęślą"\nid\ttext\n2\ttwo'),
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
        ("a.txt", b"1\ta\n" * 30 + b"b", r"a\.txt:31: most lines have a number"),
        ("a.csv", b"Title\nid;body\n1;a", r"a\.csv:2: no 'text' field.*id, body.*FILE#NAME"),
        ("a.csv", b"id,text\n1,a\n2,b, c", r"a\.csv:3: 3 fields, but the header has 2"),
        ("a.csv", b'id,text\n1,a\n2,"b\n3,c', r"a\.csv:3: its quotes do not pair up"),
        ("a.csv", b"id,text\n1,a\nb", r"a\.csv:3: this row ends before"),
        ("a.csv", b"text,text\n1,a", "two columns are named"),
        ("a.csv", b"id,type,body\n1,text,a\n2,image,b", r"a\.csv:1: no 'text' field"),
        ("a.csv", b"type,content\nimage,a\ntext,b\nimage,c", r"a\.csv:1: no 'text' field"),
        ("a.csv", b",type,content\n0,text,a\n1,image,b", r"a\.csv:1: no 'text' field"),
        ("a.jl", b'{"body": "a"}\n{"body": "b"}', r"a\.jl:1: no 'text' field"),
        (
            "a.jsonl",
            b'{"messages": [{"role": "user", "content": [{"type": "text"}]}]}',
            "text part",
        ),
        ("a.tsv", b'n\ttext\nA\t"Go.\nB\tNow."', r"a\.tsv:2: a quotation mark here takes in"),
        ("a.txt", b"Title\n" + b"1\ta\n" * 9, r"a\.txt:1: most lines have a number"),
        ("a.parquet", b"PAR1", "not a whole Parquet file"),
        ("a.txt.gz", b"plain", "Not a gzipped file"),
    ],
)
def test_bad_text_names_the_cause_and_the_place(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(WorkbenchError, match=message):
        list(Corpus(tmp_path / name).running_text())


def test_what_cannot_be_read_is_refused_early(tmp_path):
    (tmp_path / "a.txt").write_text("a")
    with pytest.raises(ValidationError, match="plain text, so it has no field 'body'"):
        Corpus(f"{tmp_path}/a.txt#body")
    (tmp_path / "a.tar.gz").write_text("a")
    with pytest.raises(ValidationError, match=r"is a \.tar file"):
        Corpus(tmp_path)


@pytest.mark.parametrize("packer", [gzip, bz2, lzma])
def test_compressed_files(tmp_path, packer):
    suffix = {gzip: "GZ", bz2: "bz2", lzma: "xz"}[packer]
    path, lines = tmp_path / f"a.jsonl.{suffix}", [json.dumps({"text": d}) for d in DOCUMENTS]
    path.write_bytes(packed := packer.compress("\n".join(lines).encode()))
    assert list(Corpus(path).documents()) == DOCUMENTS
    path.write_bytes(packed[:-12])
    with pytest.raises(WorkbenchError, match=r"a\.jsonl"):
        list(Corpus(path).documents())


@pytest.mark.parametrize("seed", range(12))
def test_tables_as_the_csv_module_writes_them(tmp_path, seed):
    generator = random.Random(seed)
    texts = [t.replace("\r", "").replace("\t", "") + ',;"|\t' for t in tiny.random_texts(seed, 30)]
    header = generator.sample(["id", "Body", "text"], 3) if seed % 4 else ["Body"]
    with (tmp_path / "c#.csv").open("w", newline="", encoding="utf-8-sig") as file:
        writer = csv.writer(file, delimiter=generator.choice(",;\t|"))
        writer.writerows([["My corpus, 2027"], []] * (seed % 2) + [header])
        writer.writerows([text if name == "Body" else "x" for name in header] for text in texts)
    assert list(Corpus(f"{tmp_path}/c#.csv#body").documents()) == texts


def test_text_and_chats_in_one_file(tmp_path):
    turn = {"role": "user", "content": "two"}
    rows = [{"text": "one", "messages": None}, {"text": None, "messages": [turn]}]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "b.parquet")
    assert list(Corpus(tmp_path).documents()) == ["one", "two"] * 2


def test_numbered_sentences(tmp_path):
    (tmp_path / "pol-sentences.txt").write_bytes(b'1\t"Ala" ma kota.\r\n2\t12 psow.\r\n\r\n')
    corpus = Corpus(tmp_path)
    assert list(corpus.documents()) == list(corpus.running_text()) == ['"Ala" ma kota.', "12 psow."]


def test_parquet_and_datasets(tmp_path):
    (tmp_path / "set").mkdir()
    table = pyarrow.table({"id": [1, 2, 3], "body": [*DOCUMENTS, None]})
    pyarrow.parquet.write_table(table, tmp_path / "set/train.parquet")

    def read(source):
        corpus = Corpus.model_validate(source, context={"base": tmp_path})
        assert Corpus(corpus.root) == corpus
        assert corpus.files() == [tmp_path / "set/train.parquet"]
        return list(corpus.documents())

    assert read("set/train.parquet#body") == read("dataset:set#Body") == DOCUMENTS
    assert read("dataset:set?limit=1#body") == DOCUMENTS[:1]
    for source, message in {
        "set/train.parquet": "The fields are: id, body",
        "set/train.parquet#id": "row 1: 'id' is not a string",
        "dataset:set?split=test#body": "Cannot read the dataset",
        "dataset:set#body?limit=1": "comes last",
        "dataset:set?spilt=test": "Did you mean 'split'",
    }.items():
        with pytest.raises((WorkbenchError, ValidationError), match=message):
            read(source)


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv"])
def test_an_endless_record_is_refused(tmp_path, name):
    (tmp_path / name).write_text('{"text": "' + "a" * 20_000_000)
    with pytest.raises(WorkbenchError, match=":1: this record is over 20,000,000 characters"):
        list(Corpus(tmp_path / name).documents())


def test_one_endless_line_is_streamed_and_no_word_is_cut(tmp_path, monkeypatch):
    monkeypatch.setattr("workbench.data.plain.BLOCK_CHARACTERS", 1000)
    words = [f"word{number}" for number in range(2000)]
    (tmp_path / "a.txt").write_text(" ".join(words))
    blocks = list(Corpus(tmp_path).running_text())
    assert max(map(len, blocks)) < 1500
    assert {word for block in blocks for word in block.split()} >= set(words)


SENTENCES = ["Żółw szedł „powoli”.", "Deszcz padał, a łąka mokła.", "Ćma śpi."]
RECORDS = [{"id": number, "text": text} for number, text in enumerate(SENTENCES)]
ROWS = "".join(f"{number}\t{text}\n" for number, text in enumerate(SENTENCES))


def lines_of(records):
    return "".join(json.dumps(record) + "\n" for record in records)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("wiki_00", lines_of(RECORDS)),
        ("items.jl", lines_of(RECORDS)),
        ("wiki.pl", lines_of(RECORDS)),
        ("wiki.cs", lines_of(RECORDS)),
        ("dump.txt", "\n" + lines_of(RECORDS)),
        ("array.json", json.dumps(RECORDS, indent=2)),
        ("array.jsonl", json.dumps(RECORDS)),
        ("array.txt", json.dumps(RECORDS, indent=1)),
        ("strings.json", json.dumps(SENTENCES)),
        ("indented.json", "\n".join(json.dumps(record, indent=2) for record in RECORDS)),
        ("nan.jsonl", lines_of([*(r | {"score": math.nan} for r in RECORDS), {"text": math.nan}])),
        ("quoted.txt", "".join(f'"1"\t"{text}"\n' for text in SENTENCES)),
        ("ids.tsv", "id\ttext\n" + ROWS),
        ("ids.txt", "ID\tText\n" + ROWS),
        ("short.txt", "text;label\n" + "".join(f"{text};a\n" for text in SENTENCES)),
    ],
)
def test_records_under_any_name_and_in_any_layout(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    corpus = Corpus(tmp_path / name)
    assert list(corpus.documents()) == list(corpus.running_text()) == SENTENCES


@pytest.mark.parametrize("seed", range(6))
def test_an_array_is_read_as_json_does_wherever_its_chunks_end(tmp_path, monkeypatch, seed):
    monkeypatch.setattr("workbench.data.json_records._CHUNK_CHARACTERS", 7 + 13 * seed)
    texts = [text + '"],[{' for text in tiny.random_texts(seed)]
    records = [{"text": text, "tags": [1, [2]]} for text in texts]
    (tmp_path / "a.json").write_text(json.dumps(records, indent=seed or None))
    assert list(Corpus(tmp_path / "a.json").documents()) == texts


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("wiki_00", "# A dump\n" + lines_of(RECORDS), "wiki_00:1: not JSON Lines"),
        ("wiki_00", '{"body": "a"}', "wiki_00:1: no 'text' field"),
        ("a.json", '[\n{"text": "a"},\n{"text": a}]', r"a\.json:3: not valid JSON"),
        ("a.json", '[\n{"text": "a"},', "ends before its array"),
        ("a.tsv", "id\tsentence\n" + ROWS * 2, "The fields are: id, sentence"),
    ],
)
def test_records_that_cannot_be_read_say_why(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(WorkbenchError, match=message):
        list(Corpus(tmp_path / name).documents())


@pytest.mark.parametrize(
    "record",
    [
        {"conversations": [{"from": "human", "value": "Q"}, {"from": "gpt", "value": "A b"}]},
        {
            "messages": [
                {"role": "user", "content": [{"type": "tool_result", "content": [{"text": "Q"}]}]},
                {"role": "assistant", "content": [{"type": "text", "content": "A b"}]},
            ]
        },
        {
            "messages": [
                {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": "Q"}]},
                {
                    "role": "assistant",
                    "content": [{"text": "A "}, {"text": "b"}],
                    "tool_calls": None,
                },
            ]
        },
    ],
)
def test_sharegpt_and_content_parts_are_chats(tmp_path, record):
    (tmp_path / "a.jsonl").write_text(json.dumps(record))
    (chat,) = Corpus(tmp_path / "a.jsonl").documents()
    assert chat.messages == [
        {"role": "user", "content": "Q"},
        {"role": "assistant", "content": "A b"},
    ]


@pytest.mark.parametrize("pattern", ["", "**/*", "*"])
def test_what_lies_beside_the_text_is_left_out_by_name(run, llama, tmp_path, pattern):
    (folder := tmp_path / "text").mkdir()
    (folder / "a.txt").write_text("the river")
    (folder / "README.md").write_text("About this corpus")
    (folder / "cover.PNG").write_bytes(b"\x89PNG\0")
    if "**" not in pattern:
        (folder / "again").symlink_to(folder)
    shutil.copytree(run(llama)[0].parent, folder / "runs/first")
    assert list(Corpus(folder / pattern).documents()) == ["the river"]
    (note,) = run(llama, ("prune", {"corpus": folder / pattern}))[1].stages[1].messages
    assert all(name in note for name in ("README.md", "cover.PNG", "runs/first"))
    assert list(Corpus(folder / "README.md").documents()) == ["About this corpus"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "is a link to"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "Git LFS pointer"),
        (b"\xff\xd8\xff\0", "binary"),
    ],
)
def test_text_that_is_missing_from_a_folder_is_refused_by_name(tmp_path, content, message):
    (tmp_path / "a.txt").write_text("the river")
    broken = tmp_path / "b.txt"
    broken.write_bytes(content) if content else broken.symlink_to("gone.txt")
    with pytest.raises((ValidationError, WorkbenchError), match=rf"b\.txt.*{message}"):
        list(Corpus(tmp_path).documents())


def test_documentation_and_libraries_beside_a_corpus_are_left_out(tmp_path):
    names = ["README_pl.md", "README.html", "LICENSE-CC-BY", "SOURCES.md", "MD5SUMS", "download.sh"]
    for name in [*names, "license_1.txt"]:
        (tmp_path / name).write_text(name)
    (tmp_path / "library.so").write_bytes(b"\x7fELF\0")
    assert list(Corpus(tmp_path).documents()) == ["license_1.txt"]


def test_source_code_is_read_as_it_stands(tmp_path):
    files = {
        "a.cs": "using System;\r\nclass A {}",
        "b.pl": "my $a = 1;\r\nprint $a;",
        "build.sh": "make",
        "c.js": '{"name": "c"}',
        "download.sh": "curl",
    }
    for name, code in files.items():
        (tmp_path / name).write_bytes(code.encode())
    assert list(Corpus(tmp_path).documents()) == list(files.values())
