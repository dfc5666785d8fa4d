"""Time each step and command on a usual input and on a far larger one, and each interface.

It takes the DATA and WORK of `peers.py`, and 35 GB more for the 7B checkpoint.
"""

import argparse
import json
import random
import sys
from functools import cached_property
from pathlib import Path

from checkpoints import random_checkpoint
from jobs import SMOL, WORKBENCH, Jobs, downloaded
from peers import afresh

_UNTRAINED = {"gate": False, "init": "mean", "refine_tokens": 0}
_IN_PYTHON = "import sys, workbench; workbench.run_recipe(sys.argv[1], quiet=True)"
_IN_THE_APP = """
import asyncio, sys
from workbench.plugin.registry import Registry
from workbench.tui.app import Workbench
from workbench.tui.work import Work
async def main(registry):
    work = Work.open(sys.argv[1], registry)
    async with Workbench(registry, work, run_at_once=True).run_test(size=(120, 36)):
        while work.running:
            await asyncio.sleep(0.1)
    assert work.report.outcome == "done"
asyncio.run(main(Registry.installed()))
"""


class Cases(Jobs):
    """A group yields labels and commands. A tiny body leaves only the cost in question."""

    def corpora(self):
        for languages in (("en", "pt"), ("zh",)):
            for megabytes in (12, 120):
                corpus, tiny = self._corpus(languages, megabytes), self.qwen("tiny")
                on = f"{megabytes} MB of {'+'.join(languages)}"
                trained = {"train": corpus, "size": 16000}
                yield f"prune, {on}", self.surgery(tiny, "prune", corpus=corpus)
                yield f"extend, {on}", self.surgery(tiny, "extend", corpus=corpus)
                yield (
                    f"a trained tokenizer, {on}",
                    self.surgery(tiny, "fvt-init", tokenizer=trained),
                )
                words = self.surgery(tiny, "add-words", corpus=corpus, **_UNTRAINED)
                yield f"finding words, {on}", words
                yield f"heal, {on}", self.surgery(tiny, "heal", corpus=corpus, tokens=2000)

    def words(self):
        corpus = self.data / "corpora/pt.train.jsonl"
        for count in (200, 2000):
            options = _UNTRAINED | {"gate": True, "corpus": corpus, "count": count}
            yield f"probing {count} words", self.surgery(downloaded(SMOL), "add-words", **options)

    def vocabularies(self):
        polish = self.data / "tokenizers/polish-32k"
        small = random_checkpoint(self.work / "donor", polish, "tiny", "llama")
        for size, model in (("32,000", small), ("250,000", self._large_vocabulary)):
            yield f"inspect, {size} tokens", [WORKBENCH, "inspect", model]
            yield f"check, {size} tokens", [WORKBENCH, "check", model]
            yield f"prune, {size} tokens", self.surgery(model, "prune", size=16000)
            yield f"export-gguf, {size} tokens", self.surgery(model, "export-gguf")
            for step in ("fvt-init", "random-init"):
                yield (
                    f"{step} to {size} tokens",
                    self.surgery(self.qwen("tiny"), step, tokenizer=model),
                )

    def bodies(self):
        polish = self.data / "tokenizers/polish-32k"
        for shape in ("1.5b", "7b"):
            model = self.qwen(shape)
            yield f"cp, {shape}", ["cp", "-r", model, "out"]
            yield f"check, {shape}", [WORKBENCH, "check", model]
            yield f"prune, {shape}", self.surgery(model, "prune", size=50000)
            yield f"fvt-init, {shape}", self.surgery(model, "fvt-init", tokenizer=polish)
            yield f"export-gguf, {shape}", self.surgery(model, "export-gguf")

    def documents(self):
        text = " ".join(self._texts(["en"]))
        for size in (100_000, 1_000_000):
            file = self._file("long.jsonl", {"text": text[:size]})
            yield (
                f"eval, one document of {size:,} characters",
                [WORKBENCH, "eval", self.qwen("tiny"), "--text", file],
            )

    def interfaces(self):
        recipe = Path(__file__).resolve().parents[2] / "recipes/en-pt-4bit.yaml"
        yield "en-pt-4bit.yaml, command line", [WORKBENCH, "run", recipe]
        for name, code in (("Python", _IN_PYTHON), ("app", _IN_THE_APP)):
            own = ["env", "XDG_STATE_HOME=" + str(self.work / "last-ours")]
            yield f"en-pt-4bit.yaml, {name}", [*own, sys.executable, "-c", code, recipe]

    @cached_property
    def _large_vocabulary(self):
        """Qwen2's, extended on a mix of languages."""
        folder = self.work / "large-vocabulary"
        if not (folder / "out/model").exists():
            corpus = sorted(self.data.glob("corpora/*.train.jsonl"))
            afresh(folder, [self.surgery(self.qwen("tiny"), "extend", corpus=corpus, count=98_335)])
        return folder / "out/model"

    def _texts(self, languages):
        files = (self.data / f"corpora/{language}.train.jsonl" for language in languages)
        return [json.loads(line)["text"] for f in files for line in f.read_bytes().splitlines()]

    def _corpus(self, languages, megabytes):
        """Real text, cut at random places and joined anew, so that new words keep coming."""
        path = self.work / f"{'-'.join(languages)}-{megabytes}.jsonl"
        if not path.exists():
            text, generator = " ".join(self._texts(languages)), random.Random(0)
            with path.open("w", encoding="utf-8") as file:
                while file.tell() < megabytes * 1e6:
                    starts = (generator.randrange(len(text)) for _ in range(10))
                    document = "".join(text[start : start + 200] for start in starts)
                    print(json.dumps({"text": document}, ensure_ascii=False), file=file)
        return path


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("work", type=Path, metavar="WORK")
    parser.add_argument("--like", default="", help="Only the cases whose label holds this.")
    groups = ("corpora", "words", "vocabularies", "bodies", "documents", "interfaces")
    parser.add_argument("--only", nargs="+", choices=groups, default=groups)
    given = parser.parse_args()
    cases = Cases(given.data.resolve(), given.work.resolve())
    for label, command in (case for group in given.only for case in getattr(cases, group)()):
        if given.like in label:
            (done,) = afresh(cases.work / "last-ours", [command])
            print(f"| {label} | {done.seconds:.1f} | {done.peak_bytes / 1e9:.2f} |", flush=True)
