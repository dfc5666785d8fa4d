"""Searches and describes a stage's tokens, along with the base tokens that it has dropped."""

from collections import Counter
from functools import cached_property, lru_cache
from itertools import chain

from workbench.common.errors import WorkbenchError
from workbench.common.files import Json
from workbench.common.helper_process import Send
from workbench.evaluation.settings import EvalSettings
from workbench.evaluation.texts import read_texts
from workbench.tokenizer.counting import count_tokens
from workbench.tokenizer.statistics import by_length, script_label
from workbench.tokenizer.vocabulary import Vocabulary
from workbench.tui.backend.stages import Stage, find_stage, token_text


class Browser:
    """A searchable list of a stage's tokens, followed by the tokens dropped since the base.

    An `index` is a position in this combined list, and so not always a token id.
    """

    def __init__(self, stage: Stage, evaluation: str) -> None:
        self.stage = stage
        self._evaluation = evaluation
        current = stage.vocabulary
        base = stage.base.vocabulary
        present = set(current.token_bytes)
        old = set(base.token_bytes)
        self._dropped = [id_ for id_, data in enumerate(base.token_bytes) if data not in present]
        self.data = [*current.token_bytes, *(base.token_bytes[id_] for id_ in self._dropped)]
        self.statuses = ["kept" if data in old else "new" for data in current.token_bytes]
        self.statuses += ["dropped"] * len(self._dropped)
        scripts = chain(current.scripts, (base.scripts[id_] for id_ in self._dropped))
        self.scripts = list(map(script_label, scripts))
        self._searchable = [data.decode(errors="backslashreplace").casefold() for data in self.data]
        self._last_search: tuple[object, list[int]] = (None, [])

    def find(self, query: str, status: str, script: str) -> list[int]:
        """Returns the indices that match the filters, shortest match first. `#12` finds id 12."""
        if self._last_search[0] != (query, status, script):
            indices = list(range(len(self.data)))
            if query.startswith("#") and query[1:].isdecimal():
                indices = [index for index in indices if self._locate(index)[1] == int(query[1:])]
            elif query:
                wanted = query.replace("·", " ").casefold()
                indices = [index for index, text in enumerate(self._searchable) if wanted in text]
                indices.sort(key=lambda index: len(self.data[index].strip()))
            for column, value in ((self.statuses, status), (self.scripts, script)):
                if value:
                    indices = [index for index in indices if column[index] == value]
            self._last_search = ((query, status, script), indices)
        return self._last_search[1]

    def row(self, index: int) -> Json:
        """Returns a token's row in the Vocabulary tab."""
        vocabulary, id_ = self._locate(index)
        why, count = self._reason_and_count(index)
        return {
            "place": index,
            "id": id_,
            "token": token_text(self.data[index]),
            "status": self.statuses[index],
            "script": self.scripts[index],
            "why": why,
            "corpus": count,
            "evaluation": self._counts[vocabulary][id_],
        }

    def details(self, index: int) -> Json:
        """Returns a token's row with its merge tree and its tokenization in the base."""
        vocabulary, id_ = self._locate(index)
        base = self.stage.base.vocabulary
        pieces = base.encode_bytes([self.data[index]])[0]
        return self.row(index) | {
            "piece": vocabulary.pieces[id_],
            "tree": _merge_tree(vocabulary, id_),
            "source": [token_text(base.token_bytes[piece]) for piece in pieces],
        }

    def _locate(self, index: int) -> tuple[Vocabulary, int]:
        """Returns the vocabulary that holds the token, and its id there."""
        current = self.stage.vocabulary
        if index < len(current):
            return current, index
        return self.stage.base.vocabulary, self._dropped[index - len(current)]

    def _reason_and_count(self, index: int) -> tuple[str, int | None]:
        """Returns the reason and corpus count from the last step that handled the token."""
        data = self.data[index]
        stage = self.stage
        dropped = self.statuses[index] == "dropped"
        while stage.before:
            vocabulary = (stage.before if dropped else stage).vocabulary
            if data in vocabulary.ids_by_bytes:
                piece = vocabulary.pieces[vocabulary.ids_by_bytes[data]]
                position = stage.explanation_index.get(piece)
                if position is not None:
                    counts = stage.explanation["counts"]
                    reason = stage.explanation["reasons"][position]
                    return f"{stage.name}: {reason}", counts and counts[position]
                if dropped or data not in stage.before.vocabulary.ids_by_bytes:
                    return f"{stage.name}: {'left out' if dropped else 'added'}", None
            stage = stage.before
        return "in the source model", None

    @cached_property
    def _counts(self) -> dict[Vocabulary, list[int]]:
        """Each token's count in the evaluation texts, for the stage and for the base."""
        texts = read_texts(EvalSettings.model_validate_json(self._evaluation))
        documents = list(chain.from_iterable(texts.values()))
        both = {self.stage.vocabulary, self.stage.base.vocabulary}
        return {vocabulary: count_tokens(vocabulary, documents).tolist() for vocabulary in both}


def _merge_tree(vocabulary: Vocabulary, id_: int) -> list[object]:
    """Returns a token's merges as nested lists: its text, then the tree of each parent."""
    parents = [parent for parent in vocabulary.parents[id_].tolist() if parent >= 0]
    return [
        token_text(vocabulary.token_bytes[id_]),
        *(_merge_tree(vocabulary, parent) for parent in parents),
    ]


_browser = lru_cache(maxsize=3)(Browser)


def page(send: Send, stage: Json, evaluation: str, filters: Json, start: int, count: int) -> None:
    """Sends the number of matching tokens, and `count` of their rows from `start`."""
    browser = _browser(find_stage(**stage), evaluation)
    indices = browser.find(**filters)
    send({"total": len(indices), "rows": list(map(browser.row, indices[start : start + count]))})


def details(send: Send, stage: Json, evaluation: str, index: int) -> None:
    """Sends the details of the token at `index`."""
    send(_browser(find_stage(**stage), evaluation).details(index))


def histograms(send: Send, stage: Json, evaluation: str, filters: Json) -> None:
    """Sends the counts of the matching tokens by script and by length."""
    browser = _browser(find_stage(**stage), evaluation)
    indices = browser.find(**filters)
    lengths = by_length(browser.data[index] for index in indices)
    by_script = Counter(browser.scripts[index] for index in indices).most_common()
    send({"by script": dict(by_script), "by length in bytes": lengths})


def split(send: Send, stages: list[Json], text: str) -> None:
    """Sends the text as each stage's tokens, or None for a stage that cannot be loaded."""
    send([_split(stage, text) for stage in stages])


def _split(stage: Json, text: str) -> list[str] | None:
    try:
        vocabulary = find_stage(**stage).vocabulary
    except WorkbenchError:
        return None
    return [token_text(vocabulary.token_bytes[id_]) for id_ in vocabulary.encode([text])[0]]
