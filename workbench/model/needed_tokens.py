"""Finds the tokens that a model cannot work without."""

from pathlib import Path

from workbench.model.configs import FILTERS, Configs, id_settings
from workbench.model.side_files import embedding_prompts
from workbench.runtime import transformers_worker
from workbench.tokenizer.vocabulary import Vocabulary


def find_needed_tokens(vocabulary: Vocabulary, configs: Configs, folder: Path) -> set[int]:
    """Returns the ids of the tokens that no step should drop.

    These are the base alphabet, the added tokens, the ids in the configs, and the tokens that the
    chat templates or the sentence-transformers prompts in `folder` write.
    """
    prompts = transformers_worker.render_chats(vocabulary.chat_templates, vocabulary.roles)
    prompts += embedding_prompts(folder)
    in_configs = [setting.ids for setting in id_settings(configs) if setting.key not in FILTERS]
    needed = {id_ for ids in in_configs + vocabulary.encode(prompts) for id_ in ids}
    needed.update(vocabulary.byte_ids.values())
    needed.update(vocabulary.ids[piece] for piece in vocabulary.added)
    # SentencePiece encodes a space as a character piece, not as a byte piece. Without byte
    # fallback, the same holds for every character.
    every_character = bool(vocabulary.missing_bytes)
    needed.update(
        id_
        for id_, piece in enumerate(vocabulary.pieces)
        if (len(piece) == 1 and (every_character or len(vocabulary.token_bytes[id_]) == 1))
        or piece == vocabulary.pipeline.bpe["unk_token"]
    )
    return {id_ for id_ in needed if id_ < len(vocabulary)}
