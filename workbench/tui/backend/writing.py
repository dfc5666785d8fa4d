"""Greedy generation from a stage, a token at a time."""

import time
from functools import lru_cache
from pathlib import Path
from typing import Any

from transformers.generation.streamers import BaseStreamer

from workbench.common.errors import WorkbenchError
from workbench.common.files import Json
from workbench.common.helper_process import Send
from workbench.data.records import Chat
from workbench.model.forward.decoder import Decoder
from workbench.model.subject import Subject
from workbench.plugin.registry import Registry
from workbench.plugin.step import Step
from workbench.tokenizer.chat import chat_prompts
from workbench.tui.backend.stages import Stage, find_stage

_MOST_TOKENS = 96


def generate(send: Send, stage: Json, text: str, chat: bool, file: str | None = None) -> None:
    """`file` is what the stage exported. Its weights then answer."""
    found = find_stage(**stage)
    subject = _exported(found, Path(file)) if file else found.subject
    decoder = Decoder(subject)
    streamer = _Streamer(subject, send)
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
    def __init__(self, subject: Subject, send: Send) -> None:
        self._subject = subject
        self._give = send
        self._stops = subject.stop_ids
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
