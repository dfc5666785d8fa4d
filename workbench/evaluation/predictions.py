"""Caches a stage's predictions for each window of text, so that no window is scored twice."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench.common import cache
from workbench.common.cache import digest
from workbench.runtime import distributed
from workbench.tokenizer.protocol import Ids


class Predictions(NamedTuple):
    """Each token's cross-entropy in bits, and the model's top-1 token. Both are `[tokens]`."""

    bits: NDArray[np.float64]
    guesses: Ids


class PredictionCache:
    """Maps windows of text to one stage's predictions, and keeps them in the disk cache."""

    def __init__(self, key: str) -> None:
        """Loads the cached predictions. `key` identifies the stage and the runtime."""
        self._key = digest("predictions", key)
        self._by_digest: dict[str, Predictions] = {}
        if arrays := distributed.from_leader(lambda: cache.read(self._key)):
            bits = np.split(arrays["bits"], arrays["ends"])
            guesses = np.split(arrays["guesses"], arrays["ends"])
            predictions = map(Predictions, bits, guesses)
            # np.split leaves one empty array after the last window.
            self._by_digest = dict(zip(arrays["windows"].tolist(), predictions, strict=False))
        self._saved_count = len(self._by_digest)

    def __contains__(self, window: str) -> bool:
        return digest(window) in self._by_digest

    def __getitem__(self, window: str) -> Predictions:
        return self._by_digest[digest(window)]

    def __setitem__(self, window: str, predictions: Predictions) -> None:
        self._by_digest[digest(window)] = predictions

    def save(self) -> None:
        """Writes the predictions to disk if any are new. Only the main process writes."""
        if len(self._by_digest) > self._saved_count and distributed.is_main_process():
            bits, guesses = zip(*self._by_digest.values(), strict=True)
            arrays = {
                "windows": np.array(list(self._by_digest)),
                "ends": np.cumsum(list(map(len, bits))),
                "bits": np.concatenate(bits),
                "guesses": np.concatenate(guesses),
            }
            cache.write(self._key, arrays)
            self._saved_count = len(self._by_digest)
