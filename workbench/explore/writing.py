"""Greedy generation from a stage, a token at a time."""

import time
from functools import lru_cache
from pathlib import Path
from typing import Any

from transformers.generation.streamers import BaseStreamer

from workbench.chat import chat_prompts
from workbench.errors import WorkbenchError
from workbench.explore.stages import Give, Stage, find_stage
from workbench.files import Json
from workbench.forward.decoder import Decoder
from workbench.reading.records import Chat
from workbench.registry import Registry
from workbench.step import Step
from workbench.subject import Subject

_MOST_TOKENS = 96


def generate(give: Give, stage: Json, text: str, chat: bool, file: str | None = None) -> None:
    """`file` is what the stage exported. Its weights then answer."""
    found = find_stage(**stage)
    subject = _exported(found, Path(file)) if file else found.subject
    decoder, streamer = Decoder(subject), _Streamer(subject, give)
    prompt = _prompt(subject, text, chat)
    decoder.generate([prompt], streamer, do_sample=False, max_new_tokens=_MOST_TOKENS)


@lru_cache(maxsize=1)
def _exported(stage: Stage, file: Path) -> Subject:
    if not file.is_file():
        raise WorkbenchError(f"{file.name} is not in the run folder, so it cannot answer.")
    step = Registry.installed().steps.get(stage.name, Step)
    return step.exported(stage.subject, file)


def _prompt(subject: Subject, text: str, chat: bool) -> list[int]:
    vocabulary = subject.vocabulary
    if not (chat and "default" in vocabulary.chat_templates):
        return list(vocabulary.tokenizer.encode(text).ids) or [subject.start_id]
    (rendered,) = chat_prompts(vocabulary, [Chat([{"role": "user", "content": text}])])
    return vocabulary.encode([rendered])[0]


class _Streamer(BaseStreamer):
    def __init__(self, subject: Subject, give: Give) -> None:
        self._subject, self._give, self._stops = subject, give, subject.stop_ids
        self._ids: list[int] = []
        self._began: float | None = None

    def put(self, value: Any) -> None:
        if self._began is None:  # The prompt comes first.
            self._began = time.monotonic()
            return
        self._ids += value.tolist()
        (text,) = self._subject.vocabulary.decode([[i for i in self._ids if i not in self._stops]])
        self._give(
            {
                "text": text,
                "tokens": len(self._ids),
                "seconds": time.monotonic() - self._began,
                "stopped": self._ids[-1] in self._stops,
            }
        )

    def end(self) -> None:
        pass
