"""Defines the `add-words` step. Its implementation starts in `add.py`."""

from typing import ClassVar

import workbench
from workbench import Context, Step, hookimpl
from workbench_plugins.add_words.options import AddWordsOptions


class AddWords(AddWordsOptions):
    """Give whole words their own token, so that text takes fewer.

    By default a word is added only if the model already reads it as one: its inner lexicon.
    """

    name: ClassVar[str] = "add-words"

    @property
    def runs_model(self) -> bool:
        return self.gate or self.refine_tokens != 0

    def check(self, source: "workbench.Subject", vocabulary: "workbench.Vocabulary") -> None:
        from workbench_plugins.add_words.candidates import listed_words

        source.check_editable()
        listed_words(self)

    def run(self, subject: "workbench.Subject", context: Context) -> "workbench.Subject":
        from workbench_plugins.add_words.add import add_words

        return add_words(self, subject, context)


@hookimpl
def workbench_steps() -> list[type[Step]]:
    return [AddWords]
