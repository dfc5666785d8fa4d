"""Defines the `eval` section of a recipe: what is scored, and by which metrics."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    BaseModel,
    Field,
    ValidationInfo,
    field_validator,
    model_serializer,
    model_validator,
)

from workbench.common.errors import did_you_mean
from workbench.common.section import Section
from workbench.data.corpus import Corpus
from workbench.plugin.metric import Metric
from workbench.plugin.options import ONE_OR_MANY
from workbench.plugin.registry import Registry

# Defaults, chosen by hand.
DOCUMENTS = 200
WINDOW_BYTES = 4096


class Domain(Section):
    """One kind of evaluation text. A recipe may give the text alone."""

    text: Corpus = Field(description="Text to score, which no step should have seen.")
    group: str | None = Field(default=None, description="A label for like domains, such as prose.")

    @model_validator(mode="before")
    @classmethod
    def _expand_shorthand(cls, value: Any) -> Any:
        return {"text": value} if isinstance(value, str | Path | list | tuple) else value


class Ratio(Section):
    """Compares one group's mean delta, divided by another group's, with a threshold."""

    of: str
    over: str
    threshold: float = Field(default=1.0, allow_inf_nan=False)


class MetricEntry(Section):
    """A metric and its options. A recipe gives `{use: NAME, with: OPTIONS}`, or the name alone."""

    metric: type[Metric] = Field(alias="use")
    options: BaseModel = Field({}, alias="with", validate_default=True)

    @model_validator(mode="before")
    @classmethod
    def _expand_shorthand(cls, value: Any) -> Any:
        return value if isinstance(value, dict) else {"use": value}

    @field_validator("metric", mode="plain", json_schema_input_type=str)
    @classmethod
    def _look_up_metric(cls, name: Any, info: ValidationInfo) -> type[Metric]:
        registry: Registry = (info.context or {}).get("registry") or Registry.installed()
        if not isinstance(name, str) or name not in registry.metrics:
            raise ValueError(registry.no_such("metric", name))
        return registry.metrics[name]

    @field_validator("options", mode="plain")
    @classmethod
    def _validate_options(cls, options: Any, info: ValidationInfo) -> Any:
        if "metric" not in info.data:  # The metric's name was invalid, which is already reported.
            return options
        return info.data["metric"].Options.model_validate(options, context=info.context)

    @model_serializer
    def _serialize(self) -> Any:
        options = self.options.model_dump(mode="json", by_alias=True)
        return {"use": self.metric.name, "with": options} if options else self.metric.name


class EvalSettings(Section):
    """What is scored, and by which metrics."""

    documents: int = Field(default=DOCUMENTS, gt=0, description="How many of each domain to score.")
    window: int = Field(default=WINDOW_BYTES, ge=16, description="The most bytes scored at once.")
    speed: bool = Field(default=False, description="Time token-by-token generation too.")
    metrics: Annotated[list[MetricEntry], ONE_OR_MANY] = Field(
        default=[], description="Plugins' metrics to measure too."
    )
    domains: dict[str, Domain] = {}
    """With none, the built-in sample is scored."""
    ratios: list[Ratio] = []

    @field_validator("metrics", mode="before")
    @classmethod
    def _one_with_options(cls, value: Any) -> Any:
        return [value] if isinstance(value, dict) else value

    @field_validator("metrics")
    @classmethod
    def _check_duplicates(cls, entries: list[MetricEntry]) -> list[MetricEntry]:
        options: dict[str, BaseModel] = {}
        for entry in entries:
            if options.setdefault(entry.metric.name, entry.options) != entry.options:
                raise ValueError(f"'{entry.metric.name}' is listed twice, with other options.")
        return entries

    @field_validator("ratios")
    @classmethod
    def _check_groups(cls, ratios: list[Ratio], info: ValidationInfo) -> list[Ratio]:
        groups = {domain.group or "" for domain in info.data.get("domains", {}).values()}
        for ratio in ratios:
            for group in (ratio.of, ratio.over):
                if "domains" in info.data and group not in groups:
                    hint = did_you_mean(group, groups)
                    raise ValueError(f"No domain has the group '{group}'.{hint}")
        if len({(ratio.of, ratio.over) for ratio in ratios}) < len(ratios):
            raise ValueError("Two ratios have the same groups.")
        return ratios
