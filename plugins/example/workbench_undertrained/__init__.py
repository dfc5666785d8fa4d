"""A step that drops under-trained tokens, and a metric that shows how often text meets them."""

from collections.abc import Sequence
from typing import ClassVar

from pydantic import Field

import workbench
from workbench import Context, Metric, Step, hookimpl

THRESHOLD = 0.5


class DropUndertrained(Step):
    """Drop the tokens that training hardly touched.

    Text that held one is then read in smaller pieces, which the model knows.
    """

    name: ClassVar[str] = "drop-undertrained"
    seeded: ClassVar[bool] = False

    threshold: float = Field(
        default=THRESHOLD,
        gt=0,
        le=1,
        description="Drop tokens this like an unused one, from 0 to 1.",
    )

    def run(self, subject: "workbench.Subject", context: Context) -> "workbench.Subject":
        from workbench_undertrained.likeness import likeness_to_unused

        context.progress("comparing rows")
        old, likeness = subject.vocabulary, likeness_to_unused(subject)
        result = subject.keeping(i for i in range(len(old)) if likeness[i] < self.threshold)

        dropped = [i for i, piece in enumerate(old.pieces) if piece not in result.vocabulary.ids]
        dropped.sort(key=lambda id_: -likeness[id_])
        texts = (old.token_bytes[i].decode(errors="backslashreplace") for i in dropped)
        rows = [{"token": t, "likeness": likeness[i]} for i, t in zip(dropped, texts, strict=True)]
        context.table("under-trained tokens", rows)
        context.explain([old.pieces[i] for i in dropped], ["under-trained"] * len(dropped))
        context.record(dropped_tokens=len(dropped))
        return result


class UndertrainedUse(Metric):
    """How often a domain's text has an under-trained token."""

    name: ClassVar[str] = "undertrained"

    def measure(self, subject: "workbench.Subject", documents: Sequence[str]) -> dict[str, float]:
        from workbench_undertrained.likeness import likeness_to_unused

        counts = workbench.count_tokens(subject.vocabulary, documents)
        suspect = [own >= THRESHOLD for own in likeness_to_unused(subject)]
        return {"per 1,000 tokens": 1000 * counts[suspect].sum() / max(counts.sum(), 1)}


@hookimpl
def workbench_steps() -> list[type[Step]]:
    return [DropUndertrained]


@hookimpl
def workbench_metrics() -> list[type[Metric]]:
    return [UndertrainedUse]
