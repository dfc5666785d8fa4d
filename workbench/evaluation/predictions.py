"""What a stage predicted for each window of text, so that no window is scored twice."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench.common import cache
from workbench.common.cache import digest
from workbench.runtime import distributed
from workbench.tokenizer.protocol import Ids


class Predictions(NamedTuple):
    """For each token of a window, its cost and the token that the model ranked first."""

    bits: NDArray[np.float64]
    guesses: Ids


class KnownPredictions:
    def __init__(self, key: str) -> None:
        """`key` names the stage and the runtime."""
        self._key = digest("predictions", key)
        self._known: dict[str, Predictions] = {}
        if arrays := distributed.from_leader(lambda: cache.read(self._key)):
            bits, guesses = (np.split(arrays[name], arrays["ends"]) for name in Predictions._fields)
            self._known = dict(
                zip(arrays["windows"].tolist(), map(Predictions, bits, guesses), strict=False)
            )
        self._saved = len(self._known)

    def __contains__(self, window: str) -> bool:
        return digest(window) in self._known

    def __getitem__(self, window: str) -> Predictions:
        return self._known[digest(window)]

    def __setitem__(self, window: str, predictions: Predictions) -> None:
        self._known[digest(window)] = predictions

    def save(self) -> None:
        if len(self._known) > self._saved and distributed.is_main_process():
            bits, guesses = zip(*self._known.values(), strict=True)
            arrays = {
                "windows": np.array(list(self._known)),
                "ends": np.cumsum(list(map(len, bits))),
                "bits": np.concatenate(bits),
                "guesses": np.concatenate(guesses),
            }
            cache.write(self._key, arrays)
            self._saved = len(self._known)
