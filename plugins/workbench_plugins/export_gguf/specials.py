"""Checks and exports special tokens: how llama.cpp matches them, adds them and stops at them."""

import re

from gguf import Keys

from workbench import Subject, Vocabulary, WorkbenchError
from workbench_plugins.export_gguf.settings import Metadata
from workbench_plugins.export_gguf.splitting import Splitting, tokenizer_mismatch

# llama.cpp stops at these by their text, whatever the file says.
_KNOWN_STOPS = {
    *("</s>", "<eos>", "<|endoftext|>", "<|end_of_text|>", "<|im_end|>", "<|end|>"),
    *("<|eot_id|>", "<|eom_id|>", "<end_of_turn>"),
}
# It stops at these too, or treats them as fill-in-the-middle tokens.
_TAKEN_FOR_SPECIAL = _KNOWN_STOPS | {
    *("<EOT>", "_<EOT>", "[EOT]", "[EOS]", "<PAD>", "[PAD]", "<REPO>", "<reponame>"),
    *("<PRE>", "<SUF>", "<MID>", "▁<PRE>", "▁<SUF>", "▁<MID>"),
}
# With phi3 in the model's name, it strips the space after every special token but these.
_PHI3_UNSTRIPPED = {"<unk>", "<s>", "<|endoftext|>"}
_STOP_SLOTS = (Keys.Tokenizer.EOT_ID, Keys.Tokenizer.EOM_ID)


def check_specials(vocabulary: Vocabulary, splitting: Splitting) -> None:
    """Raises if llama.cpp would match or insert the added tokens differently."""
    unsupported = ["lstrip", "single_word"]
    if not _strips_as_phi3(vocabulary):
        unsupported.append("rstrip")
    if splitting.space_prefix and not splitting.metaspace:
        unsupported.append("normalized")
    for piece, flags in vocabulary.added.items():
        for flag in filter(flags.get, unsupported):
            hint = " (if a transplant carried it, try specials: target)"
            raise tokenizer_mismatch(f"the flag {flag} of the token {piece!r}{hint}")
    _check_overlaps(list(vocabulary.added))
    _bos_and_eos(vocabulary)  # Raises for an unsupported post-processor.


def _check_overlaps(added: list[str]) -> None:
    """Raises if two added tokens can overlap in a text, and llama.cpp would pick the other one.

    llama.cpp matches the longer token, and the tokenizers library the one that starts first.
    """
    # Runs of one character come out the same either way.
    added = sorted((piece for piece in added if len(set(piece)) > 1), key=len)
    longest_by_prefix = {piece[:end]: piece for piece in added for end in range(1, len(piece))}
    for piece in added:
        for start in range(1, len(piece)):
            other = longest_by_prefix.get(piece[start:], piece)
            if other != piece and len(other) >= len(piece):
                raise tokenizer_mismatch(
                    f"the added tokens {piece!r} and {other!r}, which can overlap"
                )


def mistaken_for_special(vocabulary: Vocabulary) -> dict[int, bool]:
    """Finds the ordinary tokens that llama.cpp treats as special because of their spelling.

    Maps the id of each to whether its text encodes to it.
    """
    pieces = sorted(_TAKEN_FOR_SPECIAL & vocabulary.ids.keys())
    ids = [vocabulary.ids[p] for p in pieces if not vocabulary.added.get(p, {}).get("special")]
    return {id_: vocabulary.encode_bytes([vocabulary.token_bytes[id_]]) == [[id_]] for id_ in ids}


def _strips_as_phi3(vocabulary: Vocabulary) -> bool:
    """Returns whether the `rstrip` flags are those that llama.cpp hard-codes for Phi-3."""
    unstripped = {piece for piece, flags in vocabulary.added.items() if not flags["rstrip"]}
    return unstripped == _PHI3_UNSTRIPPED and "</s>" in vocabulary.added


def _model_name(name: str, vocabulary: Vocabulary) -> str:
    """Returns a model name under which llama.cpp tokenizes correctly.

    llama.cpp changes its tokenizer when the name contains certain words, such as `phi3`.
    """
    neutral = re.sub(r"(?i)(phi|modern)-?(3|bert)", r"\1 \2", name)
    return f"{neutral} (phi3 tokenizer)" if _strips_as_phi3(vocabulary) else neutral


def _bos_and_eos(vocabulary: Vocabulary) -> tuple[list[int], list[int]]:
    """Returns the ids that the post-processor puts before and after a text.

    Raises if they are more than a BOS and an EOS.
    """
    if all(part["type"] == "ByteLevel" for part in vocabulary.pipeline.post_processor):
        return [], []
    encoded = vocabulary.tokenizer.encode("a")
    text_indices = [
        index for index, sequence in enumerate(encoded.sequence_ids) if sequence is not None
    ]
    before = encoded.ids[: text_indices[0]]
    after = encoded.ids[text_indices[-1] + 1 :]
    if len(before) > 1 or after not in ([], [vocabulary.role_id("eos_token")]):
        raise tokenizer_mismatch("a post-processor that adds more than a BOS and an EOS")
    return before, after


def stop_keys(vocabulary: Vocabulary, stops: list[str]) -> Metadata:
    """Returns the keys of the EOS and the other stop tokens. Raises if GGUF has too few slots."""
    eos = vocabulary.roles.get("eos_token", next(iter(stops), None))
    if eos is None:
        raise WorkbenchError("The model has no EOS token, so llama.cpp would never stop.")
    others = [p for p in stops if p in vocabulary.ids and p != eos and p not in _KNOWN_STOPS]
    if len(others) > len(_STOP_SLOTS):
        raise WorkbenchError(
            f"GGUF has room for two stop tokens beside the EOS, and the model needs {others}."
        )
    slots = (Keys.Tokenizer.EOS_ID, *_STOP_SLOTS)
    return {slot: vocabulary.ids[piece] for slot, piece in zip(slots, [eos, *others], strict=False)}


def special_keys(subject: Subject) -> Metadata:
    """Returns the keys of all special tokens, and the model's name."""
    vocabulary = subject.vocabulary
    before, after = _bos_and_eos(vocabulary)
    stops = [vocabulary.pieces[id_] for id_ in sorted(subject.stop_ids)]
    keys = stop_keys(vocabulary, stops) | {
        Keys.General.NAME: _model_name(subject.name, vocabulary),
        # Without this key, llama.cpp would use the token with id 11 as BOS.
        Keys.Tokenizer.BOS_ID: before[0] if before else subject.start_id,
        Keys.Tokenizer.UNK_ID: vocabulary.role_id("unk_token"),
        Keys.Tokenizer.PAD_ID: vocabulary.role_id("pad_token"),
        Keys.Tokenizer.ADD_BOS: bool(before),
        Keys.Tokenizer.ADD_EOS: bool(after),
    }
    for key, id_ in keys.items():
        if type(id_) is int and id_ >= subject.rows:
            raise WorkbenchError(
                f"{key} would be {vocabulary.pieces[id_]!r}, which has no row in the model. "
                "Resize the model's embeddings, or put a step such as prune first."
            )
    return {key: value for key, value in keys.items() if value is not None}
