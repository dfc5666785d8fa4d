"""Writes a vocabulary so that `AutoTokenizer` gives the same ids as its `tokenizer.json`."""

from pathlib import Path

from workbench.common.files import Json, read_json, write_json, write_text
from workbench.tokenizer.vocabulary import Vocabulary

_STANDARD_ROLES = {f"{r}_token" for r in ("bos", "eos", "unk", "sep", "pad", "cls", "mask")}
_KEEP_PIPELINE_KEY = "trust_remote_code"


def save_vocabulary(vocabulary: Vocabulary, folder: Path, defaults: Json) -> None:
    """Writes `tokenizer.json`, `tokenizer_config.json` and the chat templates to `folder`.

    `defaults` are the settings that the source left to its tokenizer class.
    """
    (folder / "tokenizer.json").write_bytes(vocabulary.tokenizer_json)
    config = {
        "model_input_names": ["input_ids", "attention_mask"],
        **defaults,
        **vocabulary.settings,
        # A role that is left out would get a class's default token, appended without a row.
        **dict.fromkeys(("bos_token", "eos_token", "unk_token", "pad_token")),
        **vocabulary.roles,
        **_for_other_tools(vocabulary),
        # Any other class would replace the pipeline of tokenizer.json.
        "tokenizer_class": "PreTrainedTokenizerFast",
        "clean_up_tokenization_spaces": False,
        "added_tokens_decoder": {
            str(vocabulary.ids[piece]): {"content": piece, **vocabulary.added[piece]}
            for piece in vocabulary.added_pieces
        },
    }
    write_json(folder / "tokenizer_config.json", config)
    for name, template in vocabulary.chat_templates.items():
        if name == "default":
            path = folder / "chat_template.jinja"
        else:
            path = folder / f"additional_chat_templates/{Path(name).name}.jinja"
        path.parent.mkdir(exist_ok=True)
        write_text(path, template)


def _for_other_tools(vocabulary: Vocabulary) -> Json:
    """Returns the settings that transformers 4 and llama.cpp need, and transformers 5 does not."""
    settings: Json = {}
    # transformers 4 creates attributes such as `image_token_id` only for the tokens listed here.
    if extra := {r: piece for r, piece in vocabulary.roles.items() if r not in _STANDARD_ROLES}:
        settings["extra_special_tokens"] = extra
    pipeline = vocabulary.pipeline
    if not pipeline.byte_level:  # llama.cpp would assume both a BOS and a space before the text.
        sequence_ids = vocabulary.tokenizer.encode("a").sequence_ids
        settings["add_bos_token"] = sequence_ids[:1] == [None]
        if pipeline == pipeline.without_prefix():
            settings["add_prefix_space"] = False
    return settings


def keep_pipeline(vocabulary: Vocabulary, folder: Path) -> None:
    """Stops a class such as `Qwen2Tokenizer` from replacing the pipeline of `tokenizer.json`.

    transformers imposes such a class on some architectures. It reads the file as it is only where
    the tokenizer's settings have `trust_remote_code`. No code is involved: the folder has none,
    and the setting reaches nothing but that choice. `save_pretrained` drops it, but writes each
    named special token as a setting, so it is listed as one of those too.
    """
    path = folder / "tokenizer_config.json"
    config = read_json(path)
    config[_KEEP_PIPELINE_KEY] = True
    if special := next(iter(vocabulary.roles.values()), None):
        config.setdefault("extra_special_tokens", {})[_KEEP_PIPELINE_KEY] = special
    write_json(path, config)
