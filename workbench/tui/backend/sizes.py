"""Computes, for each size of a step such as `prune`, the growth in tokens and the bytes saved."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from workbench.common import downloads
from workbench.common.errors import WorkbenchError
from workbench.common.helper_process import Send
from workbench.plugin.registry import Registry
from workbench.plugin.step import Context
from workbench.recipe.document import RecipeDocument
from workbench.report.events import Event, Progress
from workbench.run.plan import prepare
from workbench.run.stage_cache import load_last
from workbench.runtime import transformers_worker
from workbench.tokenizer.counting import count_tokens

_POINTS = 33  # Roughly how many sizes the curve has. Chosen by hand.


def curve(send: Send, recipe: str) -> None:
    """Sends the candidate sizes for the recipe's last step, then a point for each size.

    Points arrive coarse to fine. Each is measured by tokenizing the evaluation texts.
    """

    def send_progress(event: Event) -> None:
        if isinstance(event, Progress):
            send({"progress": event.model_dump()})

    transformers_worker.start()
    with downloads.reported_to(lambda *status: send_progress(Progress.of_download(*status))):
        validated = RecipeDocument.parse(recipe).validate(Registry.installed())
        # The last step's size is still to be chosen, so it is not checked.
        earlier = validated.model_copy(update={"steps": validated.steps[:-1]})
        plan = prepare(earlier, evaluate=True, listener=send_progress)
    if (subject := load_last([stage.key for stage in plan.stages[1:]], plan.base)) is None:
        raise WorkbenchError("The curve starts from the earlier steps' result. Run them first.")
    with TemporaryDirectory() as folder:
        context = Context(
            validated.seed,
            len(validated.steps),
            send_progress,
            Path(folder).joinpath,
            Path(folder),
            plan.find_overlap,
        )
        ranking = validated.steps[-1].step.rank_tokens(subject, context)
    assert ranking
    ranked, smallest = ranking
    row_bytes = sum(table[0].nbytes for table in subject.tables.values())
    before = {
        name: count_tokens(subject.vocabulary, texts).sum() for name, texts in plan.texts.items()
    }
    sizes = _round_sizes(smallest, len(ranked))
    send({"sizes": sizes})
    for index in _coarse_to_fine(len(sizes)):
        smaller = subject.vocabulary.subset(sorted(ranked[: sizes[index]]))
        growth = {
            name: float(count_tokens(smaller, documents).sum() / max(before[name], 1) - 1)
            for name, documents in plan.texts.items()
        }
        saved = row_bytes * (subject.rows - sizes[index])
        send({"point": {"size": sizes[index], "growth": growth, "saved_bytes": saved}})


def _coarse_to_fine(count: int) -> list[int]:
    """Returns the indices below `count`, ordered so that each pass halves the gaps."""
    # `index & -index` is the lowest set bit, so more trailing zeros in binary sort first.
    return sorted(range(count), key=lambda index: -(index & -index or _POINTS))


def _round_sizes(smallest: int, largest: int) -> list[int]:
    """Returns evenly spaced round sizes between the bounds, followed by `largest`."""
    steps = (digit * 10**power for power in range(7) for digit in (1, 2, 4, 5))
    step = next(step for step in steps if step * 1.5 * _POINTS >= largest - smallest)
    first = -(-smallest // step) * step  # Rounded up to a multiple of the step.
    return [int(size) for size in np.arange(first, largest, step)] + [largest]
