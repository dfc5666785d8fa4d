"""Measures models outside a recipe, for `workbench inspect` and `workbench eval`."""

from collections.abc import Callable, Sequence

from workbench.common.errors import WorkbenchError
from workbench.common.files import read_json
from workbench.common.source import Source
from workbench.evaluation.comparison import Comparison
from workbench.evaluation.settings import EvalSettings
from workbench.evaluation.texts import read_texts, skipped_files
from workbench.model.configs import MODEL, text_config
from workbench.model.subject import Subject
from workbench.plugin.registry import library_versions
from workbench.report.events import DomainScores, Event, Finished, Note, Started, Statistics
from workbench.run.cache_keys import model_key
from workbench.tokenizer.load import load_vocabulary
from workbench.tokenizer.statistics import text_statistics, vocabulary_statistics


def inspect_model(source: Source, settings: EvalSettings, emit: Callable[[Event], None]) -> None:
    """Emits a model's vocabulary and tokenization statistics.

    A tokenizer alone is enough. If weight files are present, sizes are read from their headers.
    """
    texts = read_texts(settings) if settings.domains else {}
    emit(Started(model=source.name, stages=["base"]))
    for text in skipped_files(domain.text for domain in settings.domains.values()):
        emit(Note(stage=0, text=text))
    subject = None
    if any(source.path.glob("model*.safetensors")):
        try:
            subject = Subject.load(source)
        except WorkbenchError as error:
            emit(Note(stage=0, text=f"Only the tokenizer is shown. {error}"))
    vocabulary = subject.vocabulary if subject else load_vocabulary(source.path)
    rows = text_config(read_json(source.path / MODEL, optional=True)).get("vocab_size")
    stats = subject.statistics() if subject else vocabulary_statistics(vocabulary)
    emit(Statistics(stage=0, stats=stats | ({"rows": rows} if rows else {})))
    for name, documents in texts.items():
        emit(DomainScores(stage=0, domain=name, figures=text_statistics(vocabulary, documents)))
    emit(Finished(outcome="done"))


def evaluate_models(
    sources: Sequence[tuple[str, Source]], settings: EvalSettings, emit: Callable[[Event], None]
) -> None:
    """Scores the models and emits the results. `sources` pairs each with its column's name."""
    texts = read_texts(settings)
    subjects = [Subject.load(source) for _, source in sources]
    emit(
        Started(
            model=sources[0][1].name,
            stages=[name for name, _ in sources],
            versions=library_versions(),
            runtime=subjects[0].checkpoint.describe_runtime(),
        )
    )
    for text in skipped_files(domain.text for domain in settings.domains.values()):
        emit(Note(stage=0, text=text))
    comparison = Comparison(texts, settings, 0, emit)
    for stage, subject in enumerate(subjects):
        emit(Statistics(stage=stage, stats=subject.statistics()))
        comparison.add(subject, model_key(subject.checkpoint), max(stage - 1, 0))
    for stage, subject in enumerate(subjects):
        comparison.score([stage])
        if not settings.speed:  # Hold one model in memory, unless timing alternates them.
            subject.checkpoint.release_networks()
    if settings.speed:
        comparison.time_generation()
    emit(Finished(outcome="done"))
