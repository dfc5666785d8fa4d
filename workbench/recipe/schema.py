"""What a recipe says, once it is validated. Paths in it are absolute."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    FiniteFloat,
    NonNegativeInt,
    PlainSerializer,
    PlainValidator,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    field_serializer,
    field_validator,
    model_validator,
)

from workbench.corpus import Corpus
from workbench.errors import did_you_mean
from workbench.metric import Metric
from workbench.options import ONE_OR_MANY, map_options
from workbench.registry import Registry
from workbench.source import Source
from workbench.step import Step

DOCUMENTS = 200
WINDOW_BYTES = 4096


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _empty_means_default(cls, value: Any) -> Any:
        return (
            {k: v for k, v in value.items() if v is not None} if isinstance(value, dict) else value
        )


class StepEntry(_Section):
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


class Domain(_Section):
    text: Corpus = Field(description="Text to score, which no step should have seen.")
    group: str | None = Field(default=None, description="A label for like domains, such as prose.")

    @model_validator(mode="before")
    @classmethod
    def _text_alone(cls, value: Any) -> Any:
        return {"text": value} if isinstance(value, str | Path | list | tuple) else value


class Ratio(_Section):
    of: str
    over: str
    threshold: float = Field(default=1.0, allow_inf_nan=False)


def _installed_metric(name: Any, info: ValidationInfo) -> type[Metric]:
    registry: Registry = (info.context or {}).get("registry") or Registry.installed()
    if not isinstance(name, str) or name not in registry.metrics:
        raise ValueError(registry.no_such("metric", name))
    return registry.metrics[name]


_NamedMetric = Annotated[
    type[Metric],
    PlainValidator(_installed_metric, json_schema_input_type=str),
    PlainSerializer(lambda metric: metric.name),
]


class EvalSettings(_Section):
    documents: int = Field(default=DOCUMENTS, gt=0, description="How many of each domain to score.")
    window: int = Field(default=WINDOW_BYTES, ge=16, description="The most bytes scored at once.")
    speed: bool = Field(default=False, description="Time token-by-token generation too.")
    metrics: Annotated[list[_NamedMetric], ONE_OR_MANY] = Field(
        default=[], description="Plugins' metrics to measure too."
    )
    domains: dict[str, Domain] = {}
    """With none, the built-in sample is scored."""
    ratios: list[Ratio] = []

    @field_validator("ratios")
    @classmethod
    def _of_known_groups(cls, ratios: list[Ratio], info: ValidationInfo) -> list[Ratio]:
        groups = {domain.group or "" for domain in info.data.get("domains", {}).values()}
        for group in (group for ratio in ratios for group in (ratio.of, ratio.over)):
            if "domains" in info.data and group not in groups:
                raise ValueError(f"No domain has the group '{group}'.{did_you_mean(group, groups)}")
        if len({(ratio.of, ratio.over) for ratio in ratios}) < len(ratios):
            raise ValueError("Two ratios have the same groups.")
        return ratios


def _delta_limit(value: Any) -> Any:
    kind = dict[str, FiniteFloat] if isinstance(value, dict) else FiniteFloat
    return TypeAdapter(kind, config=ConfigDict(coerce_numbers_to_str=True)).validate_python(value)


class Limits(_Section):
    delta: Annotated[float | dict[str, float] | None, BeforeValidator(_delta_limit)] = None
    """For all domains, or by domain."""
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


class Recipe(_Section):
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
        return limits

    def pinned(self) -> Self:
        """The same recipe, with each hub name tied to the commit that it stands for now."""
        kinds: tuple[type[Source | Corpus], ...] = (Source, Corpus)
        pinned: Self = map_options(self, kinds, lambda value: value.pinned())
        return pinned

    def to_data(self) -> dict[str, Any]:
        """Plain data with every default written out."""
        return self.model_dump(mode="json", by_alias=True)
