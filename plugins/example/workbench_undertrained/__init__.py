"""An example plugin: a step that drops under-trained tokens, and a metric that counts them."""

from collections.abc import Sequence
from functools import cache
from typing import ClassVar

from pydantic import Field

import workbench
from workbench import Context, Metric, Step, hookimpl

THRESHOLD = 0.8  # A cosine similarity, chosen by hand.


class DropUndertrained(Step):
    """Drop the tokens that training hardly touched.

    Their text is then split into smaller tokens, which the model knows.
    """

    name: ClassVar[str] = "drop-undertrained"
    seeded: ClassVar[bool] = False

    threshold: float = Field(
        default=THRESHOLD,
        gt=0,
        le=1,
        description="Drop tokens with at least this cosine similarity to unused ones.",
    )

    def run(self, subject: "workbench.Subject", context: Context) -> "workbench.Subject":
        """Drops the under-trained tokens, and lists them in the report."""
        from workbench_undertrained.likeness import likeness_to_unused

        context.progress("comparing rows")
        old = subject.vocabulary
        likeness = likeness_to_unused(subject)
        parents = old.parents.tolist()

        @cache
        def should_drop(id_: int) -> bool:
            # Most such tokens are intermediate merges, and the tokens built on them must go too.
            # A byte can be under-trained too, but it has to stay.
            left, right = parents[id_]
            if left < 0:
                return False
            return likeness[id_] >= self.threshold or should_drop(left) or should_drop(right)

        result = subject.keeping(id_ for id_ in range(len(old)) if not should_drop(id_))
        dropped = [i for i, piece in enumerate(old.pieces) if piece not in result.vocabulary.ids]
        dropped.sort(key=lambda id_: -likeness[id_])
        texts = (workbench.token_text(old.token_bytes[i]) for i in dropped)
        rows = [{"token": t, "likeness": likeness[i]} for i, t in zip(dropped, texts, strict=True)]
        context.table("dropped tokens", rows)
        reasons = ["under-trained, or built on such a token"] * len(dropped)
        context.explain([old.pieces[i] for i in dropped], reasons)
        context.record(dropped_tokens=len(dropped))
        return result


class UndertrainedUse(Metric):
    """How often a domain's text has an under-trained token."""

    name: ClassVar[str] = "undertrained"

    def measure(self, subject: "workbench.Subject", documents: Sequence[str]) -> dict[str, float]:
        """Returns how many of every 1,000 tokens in the documents are under-trained."""
        from workbench_undertrained.likeness import likeness_to_unused

        counts = workbench.count_tokens(subject.vocabulary, documents)
        undertrained = [cosine >= THRESHOLD for cosine in likeness_to_unused(subject)]
        return {"per 1,000 tokens": 1000 * counts[undertrained].sum() / max(counts.sum(), 1)}


@hookimpl
def workbench_steps() -> list[type[Step]]:
    """Lists this plugin's steps."""
    return [DropUndertrained]


@hookimpl
def workbench_metrics() -> list[type[Metric]]:
    """Lists this plugin's metrics."""
    return [UndertrainedUse]
