"""All checks in turn. One fault must not hide the next, so each part goes as far as it can."""

from collections.abc import Iterator

from workbench import stock
from workbench.check import files, text, weights
from workbench.checkpoint.checkpoint import read_config
from workbench.checkpoint.configs import GENERATION, MODEL, with_default_ids
from workbench.checkpoint.id_checks import in_configs
from workbench.errors import WorkbenchError
from workbench.files import read_json
from workbench.finding import Finding
from workbench.source import Source
from workbench.vocab.load import load_vocabulary


def check_model(source: Source) -> list[Finding]:
    stock.start()
    return sorted(_findings(source), key=lambda finding: finding.level)


def _findings(source: Source) -> Iterator[Finding]:
    folder, config = source.path, read_config(source)
    try:
        defaults = stock.class_defaults(folder)["config"]
    except stock.StockError as error:
        fault = f"transformers cannot read config.json. {error}"
        yield Finding("error", "config", fault, "Restore that setting from the source model.")
        defaults = config
    generation = {GENERATION: read_json(folder / GENERATION, optional=True)}
    configs = with_default_ids({MODEL: config} | generation, defaults)
    source.fetch(files.SIDE_FILES)

    vocabulary, in_file = None, list(files.in_tokenizer_file(folder))
    yield from in_file
    try:
        vocabulary = load_vocabulary(folder)
    except WorkbenchError as error:
        if not any(finding.kind == "dangling-merges" for finding in in_file):
            mend = "Save it again with the tokenizers library. Until then, its ids are unchecked."
            yield Finding("error", "tokenizer", str(error), mend)
    if vocabulary:
        yield from files.in_side_files(folder, vocabulary)
        yield from text.in_vocabulary(vocabulary)
        yield from text.through_auto_tokenizer(folder, vocabulary)
        yield from in_configs(configs, vocabulary)
    yield from weights.in_tensors(source, defaults, vocabulary)
