"""Arguments that several commands share."""

from typing import Annotated, TypeVar

import typer
from pydantic import BaseModel, ValidationError

from workbench.common.errors import UsageError
from workbench.plugin.registry import Registry
from workbench.runtime.settings import Dtype

T = TypeVar("T", bound=BaseModel)
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Device = Annotated[str | None, typer.Option(help="Where to compute, such as cpu or cuda:1.")]
ComputeDtype = Annotated[Dtype | None, typer.Option(help="The type to compute in.")]
MaxMemory = Annotated[
    str | None,
    typer.Option(metavar="SIZE", help="The most weights on one device, such as 6GB."),
]


def parse_argument(kind: type[T], value: object, argument: str, context: object = None) -> T:
    """Validates a value as the pydantic model `kind`, or raises an error naming the argument."""
    from workbench.recipe.problems import explain

    try:
        return kind.model_validate(value, context=context)
    except ValidationError as error:
        raise UsageError(f"{argument}: {explain(error.errors()[0])}") from None


def installed_plugins(context: typer.Context) -> Registry:
    """Returns the plugin registry, with only the built-in plugins under `--no-plugins`.

    `main` accepts that flag in any position, and passes it on as `context.obj`.
    """
    return Registry.installed(built_in_only=bool(context.obj))
