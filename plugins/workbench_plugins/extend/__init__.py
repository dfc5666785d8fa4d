"""Defines the `extend` step. `merges.py` learns the merges."""

from typing import ClassVar

from pydantic import Field

import workbench
from workbench import MIN_DOCUMENTS, Context, Corpus, MinDocuments, Step, hookimpl


class Extend(Step):
    """Learn more BPE merges from your text, and append their tokens.

    Each new row is the mean of its old pieces. Follow it with calibrate and heal.
    """

    name: ClassVar[str] = "extend"
    uses_device: ClassVar[bool] = False

    corpus: Corpus = Field(description="Text to learn the merges from.")
    count: int = Field(default=4000, gt=0, description="How many merges to append.")
    min_documents: MinDocuments = MIN_DOCUMENTS

    def check(self, source: "workbench.Subject", vocabulary: "workbench.Vocabulary") -> None:
        source.check_editable()

    def run(self, subject: "workbench.Subject", context: Context) -> "workbench.Subject":
        """Appends the new tokens, each with the mean row of the old tokens that it encodes to."""
        from workbench_plugins.extend.merges import extended

        old = subject.vocabulary
        vocabulary = extended(old, self.corpus, self.count, self.min_documents, context)
        merges = len(vocabulary.merges) - len(old.merges)
        context.record(new_merges=merges, new_tokens=len(vocabulary) - len(old))
        if merges < self.count:
            context.note(f"The corpus has only {merges:,} merges that recur often enough.")
        sources = [[id_] for id_ in range(len(old))]
        sources += old.encode_bytes(vocabulary.token_bytes[len(old) :])
        return subject.replace_vocabulary(vocabulary, sources)


@hookimpl
def workbench_steps() -> list[type[Step]]:
    """Lists this plugin's steps."""
    return [Extend]
