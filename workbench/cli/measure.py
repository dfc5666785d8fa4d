"""`workbench inspect` and `workbench eval`: measure models without a recipe."""

from pathlib import Path
from typing import Annotated

import typer

from workbench.cli.options import (
    AsJson,
    ComputeDtype,
    Device,
    MaxMemory,
    installed_plugins,
    parse_argument,
)
from workbench.common.errors import UsageError
from workbench.common.source import Source
from workbench.data.corpus import Corpus
from workbench.evaluation.settings import DOCUMENTS, WINDOW_BYTES, Domain, EvalSettings
from workbench.runtime import distributed
from workbench.runtime.settings import Runtime

NamedTexts = Annotated[
    list[str] | None,
    typer.Option(
        "--text",
        metavar="NAME=FILE",
        help="A domain's text, with or without NAME=. Repeat it for more.",
    ),
]
Documents = Annotated[int, typer.Option(min=1, help="How many documents of each domain to use.")]


def inspect(
    model: Annotated[str, typer.Argument(help="A hub name, a folder or a tokenizer file.")],
    text: NamedTexts = None,
    documents: Documents = DOCUMENTS,
    as_json: AsJson = False,
) -> None:
    """Show vocabulary statistics. No weights are read."""
    from workbench.cli.output import print_report
    from workbench.report.display.monitor import Monitor
    from workbench.run.measure import inspect_model

    source = parse_argument(Source, model, "MODEL")
    settings = _settings(text or [], documents)
    with Monitor() as monitor:
        inspect_model(source, settings, monitor)
    print_report(monitor.report, as_json=as_json, full=True)


def evaluate(
    context: typer.Context,
    models: Annotated[list[str], typer.Argument(help="Hub names or folders.")],
    text: NamedTexts = None,
    documents: Documents = DOCUMENTS,
    window: Annotated[
        int, typer.Option(min=16, help="The most bytes scored at once.")
    ] = WINDOW_BYTES,
    speed: Annotated[bool, typer.Option("--speed", help="Time generation too.")] = False,
    metric: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A plugin's metric to measure too.")
    ] = None,
    device: Device = None,
    dtype: ComputeDtype = None,
    max_memory: MaxMemory = None,
    as_json: AsJson = False,
) -> None:
    """Score models, with deltas against the first."""
    from workbench.cli.output import print_report
    from workbench.report.display.monitor import Monitor
    from workbench.run.measure import evaluate_models

    runtime = distributed.join_process_group(Runtime.parse(device, dtype, max_memory))
    sources = [(model, parse_argument(Source, model, "MODEL")) for model in models]
    metrics = parse_argument(
        EvalSettings,
        {"metrics": metric},
        "--metric",
        context={"registry": installed_plugins(context), "base": Path.cwd()},
    ).metrics
    settings = _settings(text or [], documents).model_copy(
        update={"window": window, "speed": speed, "metrics": metrics}
    )
    with runtime.activated(), Monitor() as monitor:
        evaluate_models(sources, settings, monitor)
    if distributed.is_main_process():
        print_report(monitor.report, as_json=as_json, full=False)


def _settings(texts: list[str], documents: int) -> EvalSettings:
    """Builds evaluation settings from `--text` values, each NAME=FILE or just FILE."""
    domains: dict[str, Domain] = {}
    for text in texts:
        name, equals, file = text.partition("=")
        if not equals:
            name = Path(text).stem
            file = text
        if name in domains:
            raise UsageError(f"--text {text}: the name '{name}' is given twice.")
        domains[name] = Domain(text=parse_argument(Corpus, file, f"--text {name}"))
    return EvalSettings(documents=documents, domains=domains)
