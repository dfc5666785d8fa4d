"""Arguments that several commands share."""

from typing import Annotated, TypeVar

import typer
from pydantic import BaseModel, ValidationError

from workbench.compute import Dtype
from workbench.errors import UsageError

T = TypeVar("T", bound=BaseModel)
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Device = Annotated[str | None, typer.Option(help="Where to compute, such as cpu or cuda:1.")]
InDtype = Annotated[Dtype | None, typer.Option(help="The type to compute in.")]
MaxMemory = Annotated[
    str | None,
    typer.Option(metavar="SIZE", help="The most weights on one device, such as 6GB."),
]


def checked(kind: type[T], value: object, argument: str) -> T:
    from workbench.recipe.problems import explain

    try:
        return kind.model_validate(value)
    except ValidationError as error:
        raise UsageError(f"{argument}: {explain(error.errors()[0])}") from None
