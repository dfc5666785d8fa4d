"""Renders conversations as text with a model's chat template."""

from collections.abc import Iterable, Iterator
from itertools import islice

from workbench.common.errors import WorkbenchError
from workbench.data.records import Chat
from workbench.runtime import transformers_worker
from workbench.tokenizer.vocabulary import Vocabulary

_BATCH = 256


def through_template(vocabulary: Vocabulary, documents: Iterable[str]) -> Iterator[str]:
    """Yields the documents, with each `Chat` rendered by the template and stripped of its BOS."""
    start = vocabulary.roles.get("bos_token", "")
    documents = iter(documents)
    while batch := list(islice(documents, _BATCH)):
        chats = iter(_render(vocabulary, [d for d in batch if isinstance(d, Chat)], prompt=False))
        for document in batch:
            yield next(chats).removeprefix(start) if isinstance(document, Chat) else document


def chat_prompts(vocabulary: Vocabulary, chats: list[Chat]) -> list[str]:
    """Renders each chat up to where the assistant's answer begins."""
    return _render(vocabulary, chats, prompt=True)


def _render(vocabulary: Vocabulary, chats: list[Chat], *, prompt: bool) -> list[str]:
    if not chats:
        return []
    if "default" not in vocabulary.chat_templates:
        raise WorkbenchError(f"{chats[0].place}: the model has no chat template for `messages`.")
    template = vocabulary.chat_templates["default"]
    messages = [chat.messages for chat in chats]
    texts = transformers_worker.render_messages(template, vocabulary.roles, messages, prompt)
    for chat, (_, refusal) in zip(chats, texts, strict=True):
        if refusal:
            raise WorkbenchError(f"{chat.place}: the chat template refuses it. {refusal}")
    return [text for text, _ in texts]
