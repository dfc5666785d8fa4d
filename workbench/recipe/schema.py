"""Defines a validated recipe. Its paths are absolute."""

import re
from contextlib import suppress
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    FiniteFloat,
    NonNegativeInt,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    field_serializer,
    field_validator,
)

from workbench.common.errors import did_you_mean
from workbench.common.section import Section
from workbench.common.source import Source
from workbench.data.corpus import Corpus
from workbench.evaluation.settings import EvalSettings
from workbench.plugin.options import map_options
from workbench.plugin.step import Step


class StepEntry(Section):
    """One step of a recipe, with its options."""

    use: str
    step: Step = Field({}, alias="with", validate_default=True)
    note: str = ""
    enabled: bool = Field(default=True, exclude=True)

    @field_validator("use")
    @classmethod
    def _check_installed(cls, name: str, info: ValidationInfo) -> str:
        assert info.context
        if name not in info.context["registry"].steps:
            raise ValueError(info.context["registry"].no_such("step", name))
        return name

    @field_validator("step", mode="plain")
    @classmethod
    def _validate_options(cls, options: Any, info: ValidationInfo) -> Any:
        assert info.context
        if "use" not in info.data:  # The step's name was invalid, which is already reported.
            return options
        step = info.context["registry"].steps[info.data["use"]]
        return step.model_validate(options, context=info.context)

    @field_serializer("step")
    def _serialize_options(self, step: Step) -> Any:
        return step.model_dump(mode="json", by_alias=True)


def is_enabled(entry: Any) -> bool:
    """Returns whether an unvalidated step entry is enabled. An invalid flag counts as true."""
    with suppress(AttributeError, ValidationError):
        return TypeAdapter(bool).validate_python(entry.get("enabled"))
    return True


def _validate_if_enabled(entry: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    """Validates a step entry, or returns None for a disabled one, which need not be valid."""
    return validate(entry) if is_enabled(entry) else None


def _validate_delta_limit(value: Any) -> Any:
    kind = dict[str, FiniteFloat] if isinstance(value, dict) else FiniteFloat
    return TypeAdapter(kind, config=ConfigDict(coerce_numbers_to_str=True)).validate_python(value)


class Limits(Section):
    """The bounds that a run's results must stay within."""

    delta: Annotated[float | dict[str, float] | None, BeforeValidator(_validate_delta_limit)] = None
    """The largest allowed rise in bits per byte: one for all domains, or one per domain."""
    metrics: dict[str, FiniteFloat] = Field(default={}, exclude_if=lambda limits: not limits)
    """Per metric, how much worse than the base's any of its scores may be."""
    file_mb: float | None = Field(default=None, gt=0)


def _check_folder_name(name: str) -> str:
    if not re.fullmatch(r"\w([\w.+ -]{0,38}[\w+])?", name):
        raise ValueError("A variant names a folder: use up to 40 letters, digits, spaces and .+-_")
    return name


Steps = Annotated[
    list[Annotated[StepEntry, WrapValidator(_validate_if_enabled)]],
    BeforeValidator(lambda steps: [] if steps is None else steps),
    AfterValidator(lambda steps: list(filter(None, steps))),
]


class Recipe(Section):
    """A model, the steps to apply to it, and how to evaluate the results."""

    version: Literal[1] = 1
    model: Source
    seed: int = Field(default=0, ge=0)
    seeds: list[NonNegativeInt] = []
    """The steps run under each of these, in place of `seed`."""
    steps: Steps = []
    variants: dict[Annotated[str, AfterValidator(_check_folder_name)], Steps] = {}
    """Each variant continues from the result of `steps`."""
    eval: EvalSettings = EvalSettings()
    limits: Limits = Limits()
    versions: dict[str, str] = {}
    """In a run folder's recipe, the package versions that the run used."""

    @field_validator("limits")
    @classmethod
    def _check_limit_names(cls, limits: Limits, info: ValidationInfo) -> Limits:
        if isinstance(limits.delta, dict) and "eval" in info.data:
            known = info.data["eval"].domains
            name = next((name for name in limits.delta if name not in known), None)
            if name:
                raise ValueError(f"eval has no domain '{name}'.{did_you_mean(name, known)}")
        if "eval" in info.data:
            measured = [entry.metric.name for entry in info.data["eval"].metrics]
            name = next((name for name in limits.metrics if name not in measured), None)
            if name:
                raise ValueError(f"eval has no metric '{name}'.{did_you_mean(name, measured)}")
        return limits

    def pinned(self) -> Self:
        """Returns the recipe with each hub name pinned to its current commit."""
        kinds: tuple[type[Source | Corpus], ...] = (Source, Corpus)
        pinned: Self = map_options(self, kinds, lambda value: value.pinned())
        return pinned

    def to_data(self) -> dict[str, Any]:
        """Returns the recipe as plain data, with every default written out."""
        return self.model_dump(mode="json", by_alias=True)
