"""Defines the `drop-parts` step, which removes the parts of a model that text generation skips."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field

import workbench
from workbench import ONE_OR_MANY, Context, Step, hookimpl


class DropParts(Step):
    """Leave out the vision tower or the multi-token prediction block.

    The logits for text stay as they are. Without vision, the result is a plain text model.
    """

    name: ClassVar[str] = "drop-parts"
    uses_device: ClassVar[bool] = False
    seeded: ClassVar[bool] = False

    parts: Annotated[list[Literal["vision", "mtp"]], ONE_OR_MANY] = Field(
        default=["vision", "mtp"], description="vision, mtp or both."
    )

    def check(self, source: "workbench.Subject", vocabulary: "workbench.Vocabulary") -> None:
        """Raises if one of the parts cannot be removed from this model."""
        for part in self.parts:
            source.without(part)  # Called only for its error.

    def run(self, subject: "workbench.Subject", context: Context) -> "workbench.Subject":
        """Removes each part, and records how many bytes that saves."""
        for part in dict.fromkeys(self.parts):
            before = subject.size_bytes
            subject = subject.without(part)
            context.record(**{f"{part}_bytes_saved": before - subject.size_bytes})
            if before == subject.size_bytes:
                context.note(f"The model has no {part} tensors to drop.")
        return subject


@hookimpl
def workbench_steps() -> list[type[Step]]:
    """Lists this plugin's steps."""
    return [DropParts]
