"""What a recipe says, once it is validated. Paths in it are absolute."""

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
    use: str
    step: Step = Field({}, alias="with", validate_default=True)
    note: str = ""
    enabled: bool = Field(default=True, exclude=True)

    @field_validator("use")
    @classmethod
    def _installed(cls, name: str, info: ValidationInfo) -> str:
        assert info.context
        if name not in info.context["registry"].steps:
            raise ValueError(info.context["registry"].no_such("step", name))
        return name

    @field_validator("step", mode="plain")
    @classmethod
    def _options_of_that_step(cls, options: Any, info: ValidationInfo) -> Any:
        assert info.context
        if "use" not in info.data:  # That error is reported already.
            return options
        step = info.context["registry"].steps[info.data["use"]]
        return step.model_validate(options, context=info.context)

    @field_serializer("step")
    def _all_options(self, step: Step) -> Any:
        return step.model_dump(mode="json", by_alias=True)


def is_enabled(entry: Any) -> bool:
    """For a step as it is written."""
    with suppress(AttributeError, ValidationError):
        return TypeAdapter(bool).validate_python(entry.get("enabled"))
    return True


def _unless_disabled(entry: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    """A disabled step need not be valid."""
    return validate(entry) if is_enabled(entry) else None


def _delta_limit(value: Any) -> Any:
    kind = dict[str, FiniteFloat] if isinstance(value, dict) else FiniteFloat
    return TypeAdapter(kind, config=ConfigDict(coerce_numbers_to_str=True)).validate_python(value)


class Limits(Section):
    delta: Annotated[float | dict[str, float] | None, BeforeValidator(_delta_limit)] = None
    """For all domains, or by domain."""
    metrics: dict[str, FiniteFloat] = Field(default={}, exclude_if=lambda limits: not limits)
    """By metric: how much worse than the base's any of its scores may be."""
    file_mb: float | None = Field(default=None, gt=0)


def _folder_name(name: str) -> str:
    if not re.fullmatch(r"\w([\w.+ -]{0,38}[\w+])?", name):
        raise ValueError("A variant names a folder: use up to 40 letters, digits, spaces and .+-_")
    return name


Steps = Annotated[
    list[Annotated[StepEntry, WrapValidator(_unless_disabled)]],
    BeforeValidator(lambda steps: [] if steps is None else steps),
    AfterValidator(lambda steps: list(filter(None, steps))),
]


class Recipe(Section):
    version: Literal[1] = 1
    model: Source
    seed: int = Field(default=0, ge=0)
    seeds: list[NonNegativeInt] = []
    """The steps run under each of these, in place of `seed`."""
    steps: Steps = []
    variants: dict[Annotated[str, AfterValidator(_folder_name)], Steps] = {}
    """Each goes on from the result of `steps`."""
    eval: EvalSettings = EvalSettings()
    limits: Limits = Limits()
    versions: dict[str, str] = {}
    """A run folder's recipe has those that it ran with."""

    @field_validator("limits")
    @classmethod
    def _on_known_domains(cls, limits: Limits, info: ValidationInfo) -> Limits:
        if isinstance(limits.delta, dict) and "eval" in info.data:
            known = info.data["eval"].domains
            if name := next((name for name in limits.delta if name not in known), None):
                raise ValueError(f"eval has no domain '{name}'.{did_you_mean(name, known)}")
        if "eval" in info.data:
            measured = [entry.metric.name for entry in info.data["eval"].metrics]
            if name := next((name for name in limits.metrics if name not in measured), None):
                raise ValueError(f"eval has no metric '{name}'.{did_you_mean(name, measured)}")
        return limits

    def pinned(self) -> Self:
        """The same recipe, with each hub name tied to the commit that it stands for now."""
        kinds: tuple[type[Source | Corpus], ...] = (Source, Corpus)
        pinned: Self = map_options(self, kinds, lambda value: value.pinned())
        return pinned

    def to_data(self) -> dict[str, Any]:
        """Plain data with every default written out."""
        return self.model_dump(mode="json", by_alias=True)
