"""Writing a vocabulary so that `AutoTokenizer` gives the ids of its `tokenizer.json`."""

from pathlib import Path

from workbench.files import Json, read_json, write_json, write_text
from workbench.vocab.vocabulary import Vocabulary

_EXACT_CLASS = '''\
"""Reads tokenizer.json as it is. Its entry in auto_map stops transformers from imposing the
usual tokenizer of this architecture. There is no need for trust_remote_code."""

from transformers import PreTrainedTokenizerFast


class ExactTokenizer(PreTrainedTokenizerFast):
    pass
'''


def save_vocabulary(vocabulary: Vocabulary, folder: Path, defaults: Json) -> None:
    """`defaults` are the settings that the source left to its tokenizer class."""
    (folder / "tokenizer.json").write_bytes(vocabulary.tokenizer_json)
    config = {
        "model_input_names": ["input_ids", "attention_mask"],
        **defaults,
        **vocabulary.settings,
        # A role that is left out would get a class's default token, appended without a row.
        **dict.fromkeys(("bos_token", "eos_token", "unk_token", "pad_token")),
        **vocabulary.roles,
        # Any other class rebuilds the pipeline in its own way.
        "tokenizer_class": "PreTrainedTokenizerFast",
        "clean_up_tokenization_spaces": False,
        "added_tokens_decoder": {
            str(vocabulary.ids[piece]): {"content": piece, **vocabulary.added[piece]}
            for piece in vocabulary.added_pieces
        },
    }
    write_json(folder / "tokenizer_config.json", config)
    for name, template in vocabulary.chat_templates.items():
        stem = (
            "chat_template" if name == "default" else f"additional_chat_templates/{Path(name).name}"
        )
        path = folder / f"{stem}.jinja"
        path.parent.mkdir(exist_ok=True)
        write_text(path, template)


def name_exact_class(folder: Path) -> None:
    """For architectures such as qwen2, whose `tokenizer_class` transformers overrules."""
    write_text(folder / "tokenization_exact.py", _EXACT_CLASS)
    path = folder / "tokenizer_config.json"
    auto_map = {"AutoTokenizer": [None, "tokenization_exact.ExactTokenizer"]}
    write_json(path, read_json(path) | {"auto_map": auto_map})
