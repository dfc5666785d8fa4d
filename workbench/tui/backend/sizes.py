"""What each size of a step such as `prune` would cost in tokens, and save in bytes."""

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

_POINTS = 33


def curve(send: Send, recipe: str) -> None:
    """For the recipe's last step. Points come coarse to fine, and each is tokenized for real."""

    def tell(event: Event) -> None:
        if isinstance(event, Progress):
            send({"progress": event.model_dump()})

    transformers_worker.start()
    with downloads.reported_to(lambda *d: tell(Progress.of_download(*d))):
        valid = RecipeDocument.parse(recipe).validate(Registry.installed())
        # The last step's size is still to be chosen, so it is not checked.
        earlier = valid.model_copy(update={"steps": valid.steps[:-1]})
        plan = prepare(earlier, evaluate=True, listener=tell)
    if (subject := load_last([stage.key for stage in plan.stages[1:]], plan.base)) is None:
        raise WorkbenchError("The curve starts from the earlier steps' result. Run them first.")
    with TemporaryDirectory() as folder:
        context = Context(
            valid.seed,
            len(valid.steps),
            tell,
            Path(folder).joinpath,
            Path(folder),
            plan.find_overlap,
        )
        ranking = valid.steps[-1].step.rank_tokens(subject, context)
    assert ranking
    ranked, least = ranking
    row_bytes = sum(table[0].nbytes for table in subject.tables.values())
    before = {name: count_tokens(subject.vocabulary, d).sum() for name, d in plan.texts.items()}
    sizes = _round_sizes(least, len(ranked))
    send({"sizes": sizes})
    # Places with more trailing zeros in binary come first, which halves the gaps each time.
    for place in sorted(range(len(sizes)), key=lambda place: -(place & -place or _POINTS)):
        smaller = subject.vocabulary.subset(sorted(ranked[: sizes[place]]))
        growth = {
            name: float(count_tokens(smaller, documents).sum() / max(before[name], 1) - 1)
            for name, documents in plan.texts.items()
        }
        saved = row_bytes * (subject.rows - sizes[place])
        send({"point": {"size": sizes[place], "growth": growth, "saved_bytes": saved}})


def _round_sizes(least: int, most: int) -> list[int]:
    """Evenly spaced, by a round step."""
    steps = (digit * 10**power for power in range(7) for digit in (1, 2, 4, 5))
    step = next(step for step in steps if step * 1.5 * _POINTS >= most - least)
    return [int(size) for size in np.arange(-(-least // step) * step, most, step)] + [most]
