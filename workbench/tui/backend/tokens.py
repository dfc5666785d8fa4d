"""Browsing a stage's tokens, beside those of the base that it has lost."""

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
from workbench.tui.backend.stages import Stage, find_stage, spelt


class Browser:
    """A place counts through the stage's tokens, and then through the dropped ones."""

    def __init__(self, stage: Stage, evaluation: str) -> None:
        self.stage = stage
        self._evaluation = evaluation
        own = stage.vocabulary
        base = stage.base.vocabulary
        present = set(own.token_bytes)
        old = set(base.token_bytes)
        self._dropped = [id_ for id_, data in enumerate(base.token_bytes) if data not in present]
        self.data = [*own.token_bytes, *(base.token_bytes[id_] for id_ in self._dropped)]
        self.statuses = ["kept" if data in old else "new" for data in own.token_bytes]
        self.statuses += ["dropped"] * len(self._dropped)
        scripts = chain(own.scripts, (base.scripts[id_] for id_ in self._dropped))
        self.scripts = list(map(script_label, scripts))
        self._searchable = [data.decode(errors="backslashreplace").casefold() for data in self.data]
        self._last: tuple[object, list[int]] = (None, [])

    def find(self, query: str, status: str, script: str) -> list[int]:
        """A search lists the closest matches first. `#12` finds an id."""
        if self._last[0] != (query, status, script):
            places = list(range(len(self.data)))
            if query.startswith("#") and query[1:].isdecimal():
                places = [place for place in places if self._home(place)[1] == int(query[1:])]
            elif query:
                wanted = query.replace("·", " ").casefold()
                places = [place for place, text in enumerate(self._searchable) if wanted in text]
                places.sort(key=lambda place: len(self.data[place].strip()))
            for column, value in ((self.statuses, status), (self.scripts, script)):
                places = [place for place in places if column[place] == value] if value else places
            self._last = ((query, status, script), places)
        return self._last[1]

    def row(self, place: int) -> Json:
        vocabulary, id_ = self._home(place)
        why, count = self._told(place)
        return {
            "place": place,
            "id": id_,
            "token": spelt(self.data[place]),
            "status": self.statuses[place],
            "script": self.scripts[place],
            "why": why,
            "corpus": count,
            "evaluation": self._counts[vocabulary][id_],
        }

    def details(self, place: int) -> Json:
        vocabulary, id_ = self._home(place)
        base = self.stage.base.vocabulary
        pieces = base.encode_bytes([self.data[place]])[0]
        return self.row(place) | {
            "piece": vocabulary.pieces[id_],
            "tree": _tree(vocabulary, id_),
            "source": [spelt(base.token_bytes[piece]) for piece in pieces],
        }

    def _home(self, place: int) -> tuple[Vocabulary, int]:
        own = self.stage.vocabulary
        if place < len(own):
            return own, place
        return self.stage.base.vocabulary, self._dropped[place - len(own)]

    def _told(self, place: int) -> tuple[str, int | None]:
        """What the last step that dealt with the token said of it."""
        data = self.data[place]
        stage = self.stage
        dropped = self.statuses[place] == "dropped"
        while stage.before:
            holder = (stage.before if dropped else stage).vocabulary
            if data in holder.ids_by_bytes:
                at = stage.explained.get(holder.pieces[holder.ids_by_bytes[data]])
                if at is not None:
                    counts = stage.explanation["counts"]
                    return f"{stage.name}: {stage.explanation['reasons'][at]}", counts and counts[
                        at
                    ]
                if dropped or data not in stage.before.vocabulary.ids_by_bytes:
                    return f"{stage.name}: {'left out' if dropped else 'added'}", None
            stage = stage.before
        return "in the source model", None

    @cached_property
    def _counts(self) -> dict[Vocabulary, list[int]]:
        texts = read_texts(EvalSettings.model_validate_json(self._evaluation))
        documents = list(chain.from_iterable(texts.values()))
        both = {self.stage.vocabulary, self.stage.base.vocabulary}
        return {one: count_tokens(one, documents).tolist() for one in both}


def _tree(vocabulary: Vocabulary, id_: int) -> list[object]:
    parents = [parent for parent in vocabulary.parents[id_].tolist() if parent >= 0]
    return [spelt(vocabulary.token_bytes[id_]), *(_tree(vocabulary, one) for one in parents)]


_browser = lru_cache(maxsize=3)(Browser)


def page(send: Send, stage: Json, evaluation: str, filters: Json, start: int, count: int) -> None:
    browser = _browser(find_stage(**stage), evaluation)
    places = browser.find(**filters)
    send({"total": len(places), "rows": list(map(browser.row, places[start : start + count]))})


def details(send: Send, stage: Json, evaluation: str, place: int) -> None:
    send(_browser(find_stage(**stage), evaluation).details(place))


def histograms(send: Send, stage: Json, evaluation: str, filters: Json) -> None:
    browser = _browser(find_stage(**stage), evaluation)
    places = browser.find(**filters)
    lengths = by_length(browser.data[place] for place in places)
    by_script = Counter(browser.scripts[place] for place in places).most_common()
    send({"by script": dict(by_script), "by length in bytes": lengths})


def split(send: Send, stages: list[Json], text: str) -> None:
    """The text as each stage's tokens, or None for a stage that is not at hand."""
    send([_split(stage, text) for stage in stages])


def _split(stage: Json, text: str) -> list[str] | None:
    try:
        vocabulary = find_stage(**stage).vocabulary
    except WorkbenchError:
        return None
    return [spelt(vocabulary.token_bytes[id_]) for id_ in vocabulary.encode([text])[0]]
