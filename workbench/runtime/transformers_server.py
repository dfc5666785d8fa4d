"""Implements the functions that `transformers_worker.py` calls in its subprocess."""

import faulthandler
import gc
import json
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from workbench.common.helper_process import serve

# A chat template is untrusted code. These limits on one rendering were chosen by hand.
RENDER_SECONDS = 5
_RENDER_BYTES = 1 << 29
_TEMPLATE_CHARACTERS = 200_000
_COPIES_OF_MESSAGES = 10
NO_HUB_KERNELS = {"attn_implementation": None, "experts_implementation": None, "use_kernels": False}
"""Loading options that stop a config, or a transformers default, from fetching hub code."""

# Sample chats that make a template write each kind of its markup.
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


class TemplateTooCostly(Exception):
    """A chat template exceeded its limit on memory or output length."""


def class_defaults(folder: str) -> dict[str, Any]:
    """Returns a model's config and tokenizer settings, with their classes' defaults filled in."""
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


def resolved_config(config: dict[str, Any]) -> dict[str, Any]:
    """Returns the content of a `config.json` with its class's defaults filled in."""
    return dict(_config_object(config).to_dict())


def _config_object(config: dict[str, Any]) -> Any:
    from transformers import AutoConfig

    with TemporaryDirectory() as folder:  # Only reading a file decodes values such as infinity.
        Path(folder, "config.json").write_text(json.dumps(config), encoding="utf-8")
        return AutoConfig.from_pretrained(folder, trust_remote_code=False)


def causal_class(model_type: str) -> str | None:
    """Returns the name of the causal language model class for this model type, if any."""
    from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

    return MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.get(model_type)


def tokenizer_spec(folder: str) -> str:
    """Returns the `tokenizer.json` that transformers builds from the folder's other files."""
    from transformers import AutoTokenizer, GPT2Tokenizer
    from transformers.models.auto.tokenization_auto import get_tokenizer_config

    has_config = Path(folder, "config.json").exists()
    named = has_config or "tokenizer_class" in get_tokenizer_config(folder)
    # vocab.json and merges.txt are GPT-2's format, so without a class they imply its pre-tokenizer.
    loader: Any = AutoTokenizer if named else GPT2Tokenizer
    tokenizer = loader.from_pretrained(folder, trust_remote_code=False)
    return str(tokenizer.backend_tokenizer.to_str())


def model_class_faults(
    config: dict[str, Any], shapes: dict[str, list[int]], class_mappings: Sequence[str]
) -> dict[str, Any]:
    """Loads tensors of these shapes on the meta device, and lists those that do not match.

    It needs torch. Missing and unused tensors count only for the class that scores text. Shapes are
    also checked against the class that the config names.
    """
    import torch
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    settings = _config_object(config)
    text_class = model_class_for(settings, class_mappings)
    named = getattr(transformers, (config.get("architectures") or [""])[0], text_class)
    missing: list[str] = []
    unused: list[str] = []
    mismatched: list[Any] = []
    for model_class in dict.fromkeys([text_class, named]):
        is_whole = isinstance(settings, model_class.config_class)
        with suppress(NotImplementedError):  # A few classes read values while they load.
            _, report = model_class.from_pretrained(
                None,
                config=settings if is_whole else settings.get_text_config(),
                state_dict={
                    name: torch.empty(size, device="meta") for name, size in shapes.items()
                },
                device_map="meta",
                ignore_mismatched_sizes=True,
                output_loading_info=True,
                **NO_HUB_KERNELS,
            )
            if model_class is text_class:
                missing += report["missing_keys"]
                unused += report["unexpected_keys"]
            mismatched = mismatched or sorted(report["mismatched_keys"])
    return {"missing": sorted(missing), "unused": sorted(unused), "mismatched": mismatched}


def model_class_for(config: Any, class_mappings: Sequence[str]) -> Any:
    """Returns the config's class from the first of these transformers mappings that has one."""
    import transformers

    for mapping in (getattr(transformers, name) for name in class_mappings):
        if type(config) in mapping:
            return mapping[type(config)]
    raise ValueError(f"transformers has no language model of the type {config.model_type}.")


def render_chats(templates: list[str], roles: dict[str, Any]) -> list[str]:
    """Renders the sample chats with each template, skipping those that a template refuses."""
    rendered = (
        _render(template, roles, messages, True, tools)
        for template in templates
        for messages, tools in _CHATS
        if not tools or "tool" in template
    )
    # Many templates refuse system messages or tools.
    return [text for text, refusal in rendered if not refusal]


def render_messages(
    template: str, roles: dict[str, Any], chats: list[Any], prompt: bool
) -> list[tuple[str, str]]:
    """Renders each chat. `prompt` adds the start of the assistant's turn."""
    return [_render(template, roles, messages, prompt) for messages in chats]


def _render(
    template: str, roles: dict[str, Any], messages: Any, prompt: bool, tools: Any = None
) -> tuple[str, str]:
    """Returns `(text, "")`, or `("", reason)` if the template refuses this chat."""
    from transformers.utils.chat_template_utils import render_jinja_template

    try:
        with _render_limits():
            rendered = render_jinja_template(
                [messages],
                tools=tools,
                chat_template=template,
                add_generation_prompt=prompt,
                # Today's date would make tomorrow's replay keep other tokens.
                strftime_now=datetime(2025, 1, 1).strftime,
                **roles,
            )
    except MemoryError:
        raise TemplateTooCostly(f"it needs over {_RENDER_BYTES >> 20} MB of memory.") from None
    except Exception as error:
        return "", f"{type(error).__name__}: {error}"
    text = str(rendered[0][0])
    if len(text) > _TEMPLATE_CHARACTERS + _COPIES_OF_MESSAGES * len(str(messages)):
        raise TemplateTooCostly(
            f"it writes {len(text):,} characters for one chat, "
            f"and may add {_TEMPLATE_CHARACTERS:,} to the messages."
        )
    return text, ""


@contextmanager
def _render_limits() -> Iterator[None]:
    """Limits time and, on Linux, memory. A timeout ends the process, even if the GIL is held."""
    with ExitStack() as limits:
        faulthandler.dump_traceback_later(RENDER_SECONDS, exit=True)
        limits.callback(faulthandler.cancel_dump_traceback_later)
        if sys.platform == "linux":
            import psutil

            process = psutil.Process()
            soft, hard = process.rlimit(psutil.RLIMIT_AS)
            limit = process.memory_info().vms + _RENDER_BYTES
            process.rlimit(psutil.RLIMIT_AS, (limit if soft < 0 else min(limit, soft), hard))
            limits.callback(process.rlimit, psutil.RLIMIT_AS, (soft, hard))
        yield


def load_saved(folder: str, probes: list[str]) -> dict[str, Any]:
    """Loads a saved folder's configs and tokenizer as a user would, and encodes the probes."""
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
    """Serves calls. torch is blocked unless `--torch` is given, for one `model_class_faults`."""
    gc.disable()  # Importing only builds objects, so collecting meanwhile is wasted time.
    if "--torch" not in sys.argv:
        sys.modules["torch"] = None  # type: ignore[assignment]
        from transformers import AutoTokenizer  # noqa: F401

        gc.freeze()
        gc.enable()
    serve(lambda function, arguments, _: globals()[function](**arguments))


if __name__ == "__main__":
    main()
