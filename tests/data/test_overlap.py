"""No step learns from evaluation text, or makes a token of what few documents hold."""

import json
import random
import shutil
import textwrap
from typing import ClassVar

import pytest
from pydantic import BaseModel

import tiny
import truth
from workbench import Corpus, Step, WorkbenchError, draw_excerpts
from workbench.data.overlap import EvaluationText
from workbench.data.records import Chat
from workbench.recipe.document import RecipeDocument
from workbench.run import runner
from workbench.run.plan import prepare

EVALUATION = tiny.SAMPLE / "polish.txt"
SCORED = {"domains": {"pl": str(EVALUATION)}}


def jsonl(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return str(path)


def sentences(seed, count, words=8):
    generator = random.Random(seed)
    known = [w for w in " ".join(tiny.texts(tiny.CORPUS)).split() if w.isalpha()]
    return [" ".join(generator.choices(known, k=words)) + "." for _ in range(count)]


@pytest.fixture
def read_by_a_step(registry, llama, tmp_path_factory):
    """Gives what a step reads from a corpus deep in its options, by each way there is."""

    class Part(BaseModel):
        texts: dict[str, list[Corpus]]

    class Reader(Step):
        name: ClassVar[str] = "reader"
        parts: list[Part]

        def run(self, subject, context):
            (corpus,) = self.parts[0].texts["a"]
            ways = (context.documents, context.read, Corpus.documents, Corpus.running_text)
            seen[:] = ["\n".join(way(corpus)) for way in ways]
            return subject

    def read(corpus, evaluation):
        options = {"parts": [{"texts": {"a": [str(corpus)]}}]}
        domains = {"documents": 1000, "domains": {"a": str(evaluation)}}
        # Without scores the text is left out all the same, which spares the forward passes.
        data = {"model": str(llama), "steps": [{"use": "reader", "with": options}], "eval": domains}
        plan = prepare(RecipeDocument(data).validate(registry), evaluate=False, listener=id)
        report = runner.execute(plan, tmp_path_factory.mktemp("run"), force=False, listener=id)
        assert report.outcome == "done", report.error
        return list(seen), report.stages[1].messages

    seen = []
    registry.steps["reader"] = Reader
    return read


@pytest.mark.parametrize(
    "step", [("prune", {}), ("prune", {"size": 600}), ("export-gguf", {"type": "q4_0"})]
)
@pytest.mark.parametrize("evaluate", [SCORED, {}])
def test_an_evaluation_file_in_the_corpus_changes_nothing(run, llama, tmp_path, step, evaluate):
    (text := tmp_path / "text").mkdir()
    shutil.copy(tiny.CORPUS / "english.txt", text)
    step = (step[0], step[1] | {"corpus": text})
    _, clean = run(llama, step, evaluate=evaluate)
    shutil.copy(EVALUATION, text)
    _, leaky = run(llama, step, evaluate=evaluate)
    assert leaky.stages[1].domains == clean.stages[1].domains
    assert "Evaluation text occurs in 6 of" in leaky.stages[1].messages[0]


@pytest.mark.parametrize("corpus_form", ["lines", "paragraphs", "crlf"])
@pytest.mark.parametrize("evaluation_form", ["records", "lines", "one paragraph"])
def test_sentences_are_found_however_the_files_are_cut(
    read_by_a_step, tmp_path, corpus_form, evaluation_form
):
    held_out, others = sentences(0, 250) + sentences(1, 250, words=4), sentences(2, 500)
    mixed = random.Random(0).sample(held_out + others, 1000)
    between = {"lines": "\n", "paragraphs": " ", "crlf": "\r\n"}[corpus_form]
    (tmp_path / "corpus.txt").write_bytes(between.join(mixed).encode())
    evaluation = tmp_path / "eval.txt"
    evaluation.write_text({"lines": "\n"}.get(evaluation_form, " ").join(held_out))
    if evaluation_form == "records":
        evaluation = jsonl(tmp_path / "eval.jsonl", ({"text": text} for text in held_out))
    readings, _ = read_by_a_step(tmp_path / "corpus.txt", evaluation)
    for text in readings:
        assert not [sentence for sentence in held_out if sentence in text]
        assert all(sentence in text for sentence in others)


@pytest.mark.parametrize("role", ["system", "user"])
def test_boilerplate_is_no_overlap(read_by_a_step, tmp_path, role):
    prompt = {"role": role, "content": " ".join(sentences(9, 6, words=20))}

    def chats(name, answers):
        turns = ([prompt, {"role": "assistant", "content": answer}] for answer in answers)
        return jsonl(tmp_path / name, ({"messages": messages} for messages in turns))

    training, held_out = sentences(0, 300), sentences(1, 20)
    corpus = chats("train.jsonl", [*training, held_out[0]])
    readings, messages = read_by_a_step(corpus, chats("eval.jsonl", held_out))
    assert all(answer in readings[0] for answer in training)
    assert held_out[0] not in readings[0]
    assert readings[0].count(prompt["content"]) == 300
    assert messages == ["Evaluation text occurs in 1 of its corpus's documents, and is left out."]


@pytest.mark.parametrize("step", ["prune", "extend", "heal", "add-words", "fvt-init"])
def test_a_corpus_of_nothing_but_evaluation_text_is_an_error(run, llama, step):
    options = {"tokenizer": {"train": EVALUATION}} if step == "fvt-init" else {"corpus": EVALUATION}
    with pytest.raises(WorkbenchError, match="all of it is evaluation text"):
        run(llama, (step, options), evaluate=SCORED)


UNTRAINED_WORDS = {"gate": False, "init": "mean", "refine_tokens": 0}


@pytest.mark.parametrize("step", ["extend", "fvt-init", "add-words"])
@pytest.mark.parametrize("kind", ["bytes", "spm"])
def test_a_secret_in_few_documents_becomes_no_token(run, tokenizers, tmp_path, step, kind):
    source = tiny.model(tmp_path / "source", tokenizers[kind])
    documents = sentences(0, 200)
    documents[0] += " Qwyzzlovski" * 3000  # Long enough to be cut into several excerpts.
    documents += [f"{text} vxkqjhunter" for text in documents[1:3]] * 5
    corpus = jsonl(tmp_path / "corpus.jsonl", ({"text": text} for text in documents))

    def new_tokens(**option):
        options = {
            "extend": {"corpus": corpus} | option,
            "fvt-init": {"tokenizer": {"train": corpus, "size": 4000} | option},
            "add-words": {"corpus": corpus} | UNTRAINED_WORDS | option,
        }
        vocab = truth.tokenizer_file(run(source, (step, options[step]))[0]).get_vocab()
        return " ".join(vocab.keys() - truth.tokenizer_file(source).get_vocab().keys())

    assert all(secret in new_tokens(min_documents=1) for secret in ("wyzz", "vxkq"))
    assert not any(part in new_tokens() for part in ("wyz", "zzl", "vxk", "kqj"))


def without_overlap(corpus, evaluation):
    overlap = EvaluationText(evaluation).overlap(corpus)
    return [text for text in overlap.remove_from(iter(corpus)) if text.strip()]


def chat(*turns, system=None):
    messages = [{"role": "system", "content": system}] if system else []
    return Chat(messages + [{"role": "user", "content": turn} for turn in turns])


@pytest.mark.parametrize("as_chats", [False, True])
def test_a_passage_with_many_questions_is_no_boilerplate(as_chats):
    passages = [" ".join(sentences(seed, 4)) for seed in range(16)]
    evaluation = [f"{p}\n{q}" for n, p in enumerate(passages) for q in sentences(100 + n, 12)]
    copies = [chat(text, system="Be brief.") for text in evaluation] if as_chats else evaluation
    training = sentences(99, 300)
    assert without_overlap(copies + training, evaluation) == training


def test_a_document_that_many_training_documents_quote_is_removed():
    passage = " ".join(sentences(0, 4))
    training = sentences(1, 300)
    quoting = [chat(passage, question) for question in sentences(2, 12)]
    assert without_overlap(quoting + training, [passage]) == training


def test_wrapped_copies_are_removed():
    texts = [f"Part {n}\n\n" + " ".join(sentences(n, 5, words=30)) for n in range(40)]
    wrapped = [textwrap.fill(text, 72) for text in texts]
    assert without_overlap(wrapped, texts[:20]) == wrapped[20:]
    assert without_overlap(texts, wrapped[:20])[-20:] == texts[20:]


@pytest.mark.parametrize(
    "form", ["{}\t{}".format, lambda source, target: chat(f"Translate: {source}", target)]
)
def test_copies_in_a_column_or_behind_a_label_are_removed(form):
    sources = sentences(0, 50, words=5)
    corpus = list(map(form, sources, sentences(1, 50)))
    left = without_overlap(corpus, sources[:20])
    assert not any(source in text for source in sources[:20] for text in left)
    assert left[-30:] == corpus[20:]


@pytest.mark.parametrize("others", [0, 1000])
def test_boilerplate_that_is_a_whole_evaluation_document_is_no_overlap(others):
    greeting = ("Hello, I need some help with my account.", "Of course! How can I help you today?")
    training = [chat(*greeting, text) for text in sentences(0, 300)] + sentences(2, others)
    evaluation = [chat(*greeting, text) for text in sentences(1, 50)]
    assert without_overlap(training, [*evaluation, chat(*greeting)]) == training


def test_a_system_prompt_as_an_evaluation_paragraph_is_no_overlap():
    prompt = "You are a helpful assistant for a bank, so answer briefly and politely."
    training = [chat(text, system=prompt) for text in sentences(0, 300)]
    assert without_overlap(training, [prompt, *sentences(1, 20)]) == training


@pytest.mark.parametrize(
    ("other_files", "padding", "count"), [(40, 0, 1), (2, 0, 3), (40, 2000, 3)]
)
def test_a_short_file_among_many_is_one_document(tmp_path, other_files, padding, count):
    for number, text in enumerate(sentences(0, other_files)):
        (tmp_path / f"{number}.txt").write_text(f"{text}\n\nA quoted paragraph")
    paragraphs = [f"{text} vxkqjhunter" for text in sentences(1, 3)] + sentences(2, padding)
    (tmp_path / "private.txt").write_text("\n\n".join(paragraphs))
    excerpts = draw_excerpts(Corpus(tmp_path).documents(), 0)
    assert len({e.document for e in excerpts if "vxkq" in e.text}) == count
    assert len({e.document for e in excerpts if "quoted paragraph" in e.text}) == 1
