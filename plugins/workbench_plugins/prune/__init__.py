"""Defines the `prune` step. `selection.py` chooses the tokens."""

from typing import ClassVar

import workbench
from workbench import Context, Step, WorkbenchError, hookimpl
from workbench_plugins.prune.options import PruneOptions


class Prune(PruneOptions):
    """Drop the tokens that your text does not need.

    Kept tokens keep their rows, and any text can still be written, in more tokens.
    """

    name: ClassVar[str] = "prune"
    uses_device: ClassVar[bool] = False
    seeded: ClassVar[bool] = False

    def check(self, source: "workbench.Subject", vocabulary: "workbench.Vocabulary") -> None:
        """Raises if `size` has no room for the bytes and the special tokens."""
        source.check_editable()
        min_size = len({*vocabulary.byte_ids.values(), *map(vocabulary.ids.get, vocabulary.added)})
        if self.size and self.size < min_size:
            raise WorkbenchError(
                f"size is {self.size:,}, but at least {min_size:,} tokens must stay: "
                "the bytes and the special tokens."
            )

    def rank_tokens(self, subject: "workbench.Subject", context: Context) -> tuple[list[int], int]:
        """Returns the token ids, best first, and how many of them must stay."""
        from workbench_plugins.prune.selection import Ranking

        ranking = Ranking(self, subject, context, fill=True)
        return list(ranking.reasons), ranking.min_size

    def run(self, subject: "workbench.Subject", context: Context) -> "workbench.Subject":
        """Returns the model with only the chosen tokens and their rows."""
        from workbench_plugins.prune.selection import choose_tokens

        kept = choose_tokens(self, subject, context)
        return subject.replace_vocabulary(subject.vocabulary.subset(kept), [[i] for i in kept])


@hookimpl
def workbench_steps() -> list[type[Step]]:
    """Lists this plugin's steps."""
    return [Prune]
