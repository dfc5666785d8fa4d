"""The helper process behind `__init__.py`: a JSON question a line in, a JSON reply a line out."""

import gc
import json
import sys
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

_USER = {"role": "user", "content": "a"}
_ASSISTANT = {"role": "assistant", "content": "a"}
_TOOL = {"name": "a", "description": "a", "parameters": {"type": "object", "properties": {}}}
_CALL = {"type": "function", "id": "a" * 9, "function": {"name": "a", "arguments": {"a": "a"}}}
_RESULT = {"role": "tool", "content": "a", "tool_call_id": _CALL["id"]}
_CHATS: list[tuple[list[Any], list[Any] | None]] = [
    ([_USER], None),
    ([_USER, _ASSISTANT, _USER], None),
    ([{"role": "system", "content": "a"}, _USER], None),
    (
        [_USER, {**_ASSISTANT, "tool_calls": [_CALL]}, _RESULT],
        [{"type": "function", "function": _TOOL}],
    ),
]


def class_defaults(folder: str) -> dict[str, Any]:
    from transformers import AutoConfig
    from transformers.models.auto import tokenization_auto

    config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
    name = tokenization_auto.get_tokenizer_config(folder).get("tokenizer_class")
    name = name or tokenization_auto.TOKENIZER_MAPPING_NAMES.get(config.model_type)
    tokenizer_class = name and tokenization_auto.tokenizer_class_from_name(name)
    tokenizer = {"padding_side": "right"}
    with suppress(ImportError, AttributeError):  # The class may be unknown or need an extra.
        tokenizer = {"padding_side": tokenizer_class.padding_side}  # type: ignore[union-attr]
    return {"config": config.to_dict(), "tokenizer": tokenizer}


def causal_class(model_type: str) -> str | None:
    from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

    return MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.get(model_type)


def tokenizer_spec(folder: str) -> str:
    from transformers import AutoTokenizer

    tokenizer: Any = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    return str(tokenizer.backend_tokenizer.to_str())


def render_chats(templates: list[str], roles: dict[str, Any]) -> list[str]:
    texts: list[str] = []
    for template in templates:
        for messages, tools in _CHATS:
            if tools and "tool" not in template:
                continue
            with suppress(Exception):  # Many templates refuse system messages or tools.
                texts.append(_render(template, roles, messages, True, tools))
    return texts


def render_messages(
    template: str, roles: dict[str, Any], chats: list[Any], prompt: bool
) -> list[tuple[str, str]]:
    results = []
    for messages in chats:
        try:
            results.append((_render(template, roles, messages, prompt), ""))
        except Exception as error:
            results.append(("", f"{type(error).__name__}: {error}"))
    return results


def _render(
    template: str, roles: dict[str, Any], messages: Any, prompt: bool, tools: Any = None
) -> str:
    from transformers.utils.chat_template_utils import render_jinja_template

    rendered = render_jinja_template(
        [messages],
        tools=tools,
        chat_template=template,
        add_generation_prompt=prompt,
        # Today's date would make tomorrow's replay keep other tokens.
        strftime_now=datetime(2025, 1, 1).strftime,
        **roles,
    )
    return str(rendered[0][0])


def load_saved(folder: str, probes: list[str]) -> dict[str, Any]:
    from transformers import AutoConfig, AutoTokenizer, GenerationConfig

    config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
    configs = {"config.json": config.to_dict()}
    if (Path(folder) / "generation_config.json").exists():
        configs["generation_config.json"] = GenerationConfig.from_pretrained(folder).to_dict()
    tokenizer: Any = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    backend = tokenizer.backend_tokenizer
    ids = tokenizer(probes, add_special_tokens=False)["input_ids"]
    parts = {part: getattr(backend, part) for part in ("normalizer", "pre_tokenizer", "decoder")}
    return {
        "configs": configs,
        "pieces": list(map(backend.id_to_token, range(len(tokenizer)))),
        "roles": tokenizer.special_tokens_map,
        "chat_template": tokenizer.chat_template,
        "pipeline": {
            name: part and json.loads(part.__getstate__()) for name, part in parts.items()
        },
        "bpe": {key: getattr(backend.model, key) for key in ("byte_fallback", "ignore_merges")},
        "ids": ids,
        "framed_ids": tokenizer(probes[0])["input_ids"],
        "decoded": [tokenizer.decode(sequence) for sequence in ids],
    }


def main() -> None:
    replies, sys.stdout = sys.stdout, sys.stderr
    sys.modules["torch"] = None  # type: ignore[assignment]
    gc.disable()  # Importing only builds, so collecting meanwhile is wasted time.
    from transformers import AutoTokenizer  # noqa: F401

    gc.freeze()
    gc.enable()
    answers = (
        class_defaults,
        causal_class,
        tokenizer_spec,
        render_chats,
        render_messages,
        load_saved,
    )
    questions: dict[str, Any] = {answer.__name__: answer for answer in answers}
    for line in sys.stdin:
        question, arguments = json.loads(line)
        try:
            reply = {"answer": questions[question](**arguments)}
        except Exception as error:
            reply = {"error": f"{type(error).__name__}: {error}"}
        print(json.dumps(reply, default=str), file=replies, flush=True)


if __name__ == "__main__":
    main()
