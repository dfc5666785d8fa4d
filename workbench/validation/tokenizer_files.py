"""Checks the tokenizer's files as they are on disk."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from workbench.common.errors import WorkbenchError, examples
from workbench.common.files import Json, read_json, read_text
from workbench.common.finding import Finding
from workbench.tokenizer.load import merge_pairs
from workbench.tokenizer.pipeline import flatten
from workbench.tokenizer.vocabulary import Vocabulary

SIDE_FILES = ["merges.txt"]


def in_tokenizer_file(folder: Path) -> Iterator[Finding]:
    """Yields faults in tokenizer.json: truncation, padding, dangling merges and stale ids."""
    try:
        spec = read_json(folder / "tokenizer.json")
        yield from _in_spec(spec, _ids(spec))
    except (WorkbenchError, LookupError, TypeError, ValueError):
        return  # Loading the tokenizer reports this error.


def _ids(spec: Json) -> dict[str, int]:
    added = {token["content"]: token["id"] for token in spec.get("added_tokens", [])}
    return added | dict(spec["model"]["vocab"])


def _in_spec(spec: Json, ids: dict[str, int]) -> Iterator[Finding]:
    for key in filter(spec.get, ("truncation", "padding")):
        fault = f"tokenizer.json applies {key} to every text, in any tool that reads it directly."
        yield Finding("error", key, fault, f'Set "{key}" to null in tokenizer.json.')
    pairs = merge_pairs(spec["model"].get("merges", []))
    if dangling := [(a, b) for a, b in pairs if not (a in ids and b in ids and a + b in ids)]:
        fault = f"Merges need tokens that the vocabulary lacks: {examples(dangling)}."
        yield Finding("error", "dangling-merges", fault, "Remove them, and check again.")
    for processor in flatten(spec.get("post_processor"), "post_processor"):
        for special in processor.get("special_tokens", {}).values():
            wanted = list(map(ids.get, special["tokens"]))
            if special["ids"] != wanted:
                fault = f"The post-processor adds {special['ids']} for {special['tokens']}."
                fix = f"Write {wanted} there in tokenizer.json."
                yield Finding("error", "stale-id", fault, fix)


def in_side_files(folder: Path, vocabulary: Vocabulary) -> Iterator[Finding]:
    """Yields an error for each file that disagrees with tokenizer.json. Other tools read them."""
    if not (folder / "tokenizer.json").exists():
        return
    for name in ("vocab.json", "added_tokens.json", "tokenizer.model", "merges.txt"):
        if (folder / name).exists() and not _matches_vocabulary(folder / name, vocabulary):
            fault = f"{name} does not match tokenizer.json, and some tools prefer it."
            yield Finding("error", "stale-file", fault, f"Delete {name}.")
    config = read_json(folder / "tokenizer_config.json", optional=True)
    listed = {t["content"]: int(i) for i, t in config.get("added_tokens_decoder", {}).items()}
    if wrong := _misnumbered(listed, vocabulary):
        fault = f"tokenizer_config.json gives other ids than tokenizer.json to {examples(wrong)}."
        fix = "Renumber its added_tokens_decoder, or delete it."
        yield Finding("error", "stale-id", fault, fix)


def _matches_vocabulary(path: Path, vocabulary: Vocabulary) -> bool:
    """Returns whether a merges, JSON or SentencePiece file agrees with the vocabulary."""
    pieces = vocabulary.pieces
    plain = vocabulary.ids.keys() - vocabulary.added.keys()
    try:
        if path.suffix == ".txt":
            lines = set(read_text(path).split("\n"))
            merges = {f"{pieces[a]} {pieces[b]}" for a, b in vocabulary.merges[:, :2].tolist()}
            return merges == {line for line in lines if line and not line.startswith("#version")}
        if path.suffix == ".json":
            ids = read_json(path)
            complete = path.name != "vocab.json" or plain <= ids.keys()
            return complete and not _misnumbered(ids, vocabulary)
        from sentencepiece import SentencePieceProcessor

        model = SentencePieceProcessor(model_file=str(path))
        # Gemma's conversion respells the byte piece of a tab.
        same = (model.piece_to_id(piece) == vocabulary.ids[piece] for piece in plain - {"\t"})
        return len(model) <= len(vocabulary) and all(same)
    except (WorkbenchError, OSError, RuntimeError):
        return False


def _misnumbered(ids: Mapping[str, int], vocabulary: Vocabulary) -> list[str]:
    """Returns the tokens whose id in `ids` differs from that in the vocabulary."""
    return [piece for piece, id_ in ids.items() if vocabulary.ids.get(piece) != id_]
