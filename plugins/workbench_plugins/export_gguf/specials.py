"""Special tokens in llama.cpp: how it matches them, adds them and stops at them."""

import re

from gguf import Keys

from workbench import Subject, Vocabulary, WorkbenchError
from workbench_plugins.export_gguf.settings import Metadata
from workbench_plugins.export_gguf.splitting import Splitting, no_match

# llama.cpp stops at these by their text, whatever the file says.
_KNOWN_STOPS = {
    *("</s>", "<eos>", "<|endoftext|>", "<|end_of_text|>", "<|im_end|>", "<|end|>"),
    *("<|eot_id|>", "<|eom_id|>", "<end_of_turn>"),
}
# It stops at these too, or takes them for the tokens of filling in the middle.
_TAKEN_FOR_SPECIAL = _KNOWN_STOPS | {
    *("<EOT>", "_<EOT>", "[EOT]", "[EOS]", "<PAD>", "[PAD]", "<REPO>", "<reponame>"),
    *("<PRE>", "<SUF>", "<MID>", "▁<PRE>", "▁<SUF>", "▁<MID>"),
}
# With phi3 in the model's name, it strips the space after every special token but these.
_PHI3_UNSTRIPPED = {"<unk>", "<s>", "<|endoftext|>"}
_STOP_SLOTS = (Keys.Tokenizer.EOT_ID, Keys.Tokenizer.EOM_ID)


def check_specials(vocabulary: Vocabulary, splitting: Splitting) -> None:
    unsupported = ["lstrip", "single_word"] + ["rstrip"] * (not _strips_as_phi3(vocabulary))
    unsupported += ["normalized"] * (splitting.space_prefix and not splitting.metaspace)
    for piece, flags in vocabulary.added.items():
        for flag in filter(flags.get, unsupported):
            hint = " (if a transplant carried it, try specials: target)"
            raise no_match(f"the flag {flag} of the token {piece!r}{hint}")
    _check_overlaps(list(vocabulary.added))
    _framing(vocabulary)


def _check_overlaps(added: list[str]) -> None:
    """Of two that overlap in a text, llama.cpp takes the longer, and tokenizers the first."""
    # Runs of one character come out the same either way.
    added = sorted((piece for piece in added if len(set(piece)) > 1), key=len)
    longest = {piece[:end]: piece for piece in added for end in range(1, len(piece))}
    for piece in added:
        for start in range(1, len(piece)):
            other = longest.get(piece[start:], piece)
            if other != piece and len(other) >= len(piece):
                raise no_match(f"the added tokens {piece!r} and {other!r}, which can overlap")


def lookalikes(vocabulary: Vocabulary) -> dict[int, bool]:
    """Tokens that llama.cpp wrongly takes for special, and whether text encodes to each."""
    pieces = sorted(_TAKEN_FOR_SPECIAL & vocabulary.ids.keys())
    ids = [vocabulary.ids[p] for p in pieces if not vocabulary.added.get(p, {}).get("special")]
    return {id_: vocabulary.encode_bytes([vocabulary.token_bytes[id_]]) == [[id_]] for id_ in ids}


def _strips_as_phi3(vocabulary: Vocabulary) -> bool:
    unstripped = {piece for piece, flags in vocabulary.added.items() if not flags["rstrip"]}
    return unstripped == _PHI3_UNSTRIPPED and "</s>" in vocabulary.added


def _model_name(name: str, vocabulary: Vocabulary) -> str:
    """llama.cpp changes its tokenizer for some names, so the name must follow the tokenizer."""
    harmless = re.sub(r"(?i)(phi|modern)-?(3|bert)", r"\1 \2", name)
    return f"{harmless} (phi3 tokenizer)" if _strips_as_phi3(vocabulary) else harmless


def _framing(vocabulary: Vocabulary) -> tuple[list[int], list[int]]:
    """The tokens that the post-processor puts before and after a text."""
    if all(part["type"] == "ByteLevel" for part in vocabulary.pipeline.post_processor):
        return [], []
    encoded = vocabulary.tokenizer.encode("a")
    own = [place for place, sequence in enumerate(encoded.sequence_ids) if sequence is not None]
    before = encoded.ids[: own[0]]
    after = encoded.ids[own[-1] + 1 :]
    if len(before) > 1 or after not in ([], [vocabulary.role_id("eos_token")]):
        raise no_match("a post-processor that adds more than a BOS and an EOS")
    return before, after


def stop_keys(vocabulary: Vocabulary, stops: list[str]) -> Metadata:
    """Raises if the file has no room for these stop tokens."""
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
    vocabulary = subject.vocabulary
    before, after = _framing(vocabulary)
    stops = [vocabulary.pieces[id_] for id_ in sorted(subject.stop_ids)]
    keys = stop_keys(vocabulary, stops) | {
        Keys.General.NAME: _model_name(subject.name, vocabulary),
        # Left out, BOS would be llama.cpp's default: whichever token has the id 11.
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
