"""Generates text greedily from a stage's model, and streams it to the app."""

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

_MAX_NEW_TOKENS = 96  # Chosen by hand.


def generate(send: Send, stage: Json, text: str, chat: bool, file: str | None = None) -> None:
    """Sends the text generated so far after each new token.

    If the stage exported a `file`, the weights in that file are used.
    """
    found = find_stage(**stage)
    subject = _exported(found, Path(file)) if file else found.subject
    decoder = Decoder(subject)
    streamer = _Streamer(subject, send)
    prompt = _prompt(subject, text, chat)
    decoder.generate([prompt], streamer, do_sample=False, max_new_tokens=_MAX_NEW_TOKENS)


@lru_cache(maxsize=1)
def _exported(stage: Stage, file: Path) -> Subject:
    """Loads the model in a stage's exported file."""
    if not file.is_file():
        raise WorkbenchError(f"{file.name} is not in the run folder, so it cannot generate.")
    step = Registry.installed().steps.get(stage.name, Step)
    return step.exported(stage.subject, file)


def _prompt(subject: Subject, text: str, chat: bool) -> list[int]:
    """Returns the prompt's ids, in the chat template if `chat` is set and the model has one."""
    vocabulary = subject.vocabulary
    if not (chat and "default" in vocabulary.chat_templates):
        return list(vocabulary.tokenizer.encode(text).ids) or [subject.start_id]
    (rendered,) = chat_prompts(vocabulary, [Chat([{"role": "user", "content": text}])])
    return vocabulary.encode([rendered])[0]


class _Streamer(BaseStreamer):
    """Decodes the output after each token that transformers generates, and sends it."""

    def __init__(self, subject: Subject, send: Send) -> None:
        self._subject = subject
        self._send = send
        self._stop_ids = subject.stop_ids
        self._ids: list[int] = []
        self._began: float | None = None

    def put(self, value: Any) -> None:
        if self._began is None:  # The first call passes the prompt.
            self._began = time.monotonic()
            return
        self._ids += value.tolist()
        (text,) = self._subject.vocabulary.decode(
            [[i for i in self._ids if i not in self._stop_ids]]
        )
        self._send(
            {
                "text": text,
                "tokens": len(self._ids),
                "seconds": time.monotonic() - self._began,
                "stopped": self._ids[-1] in self._stop_ids,
            }
        )

    def end(self) -> None:
        pass
