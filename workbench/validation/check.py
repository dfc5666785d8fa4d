"""Runs every check on a model. Each goes as far as it can, so one fault does not hide others."""

from collections.abc import Iterator

from workbench.common.errors import WorkbenchError
from workbench.common.files import read_json
from workbench.common.finding import Finding
from workbench.common.helper_process import RemoteError
from workbench.common.source import Source
from workbench.model.checkpoint import read_config
from workbench.model.configs import GENERATION, MODEL, with_default_ids
from workbench.model.id_checks import in_configs
from workbench.runtime import transformers_worker
from workbench.tokenizer.load import load_vocabulary
from workbench.validation import text, tokenizer_files, weights


def check_model(source: Source) -> list[Finding]:
    """Returns all findings on a model, errors first."""
    transformers_worker.start()
    return sorted(_findings(source), key=lambda finding: finding.level)


def _findings(source: Source) -> Iterator[Finding]:
    folder = source.path
    config, kind = read_config(source)
    try:
        defaults = transformers_worker.class_defaults(folder)["config"]
    except RemoteError as error:
        fault = f"transformers cannot read config.json. {error}"
        yield Finding("error", "config", fault, "Restore that setting from the source model.")
        defaults = config
    generation = {GENERATION: read_json(folder / GENERATION, optional=True)}
    configs = with_default_ids({MODEL: config} | generation, defaults)
    source.fetch(tokenizer_files.SIDE_FILES)

    vocabulary = None
    file_findings = list(tokenizer_files.in_tokenizer_file(folder))
    yield from file_findings
    try:
        vocabulary = load_vocabulary(folder)
    except WorkbenchError as error:
        if not any(finding.kind == "dangling-merges" for finding in file_findings):
            fix = "Save it again with the tokenizers library. Until then, its ids are unchecked."
            yield Finding("error", "tokenizer", str(error), fix)
    if vocabulary:
        yield from tokenizer_files.in_side_files(folder, vocabulary)
        yield from text.in_vocabulary(vocabulary)
        yield from text.through_auto_tokenizer(folder, vocabulary)
        yield from in_configs(configs, vocabulary)
    yield from weights.in_tensors(source, defaults, kind, vocabulary)
