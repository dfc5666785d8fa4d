"""The files beside a model's weights and tokenizer that a saved model takes along."""

import re
from pathlib import Path

from workbench.common.errors import WorkbenchError
from workbench.common.files import read_json, read_json_value
from workbench.common.source import Source
from workbench.model.configs import GENERATION, MODEL
from workbench.tokenizer.load import tokenizer_files

# A list of what comes along, since a stale vocab.json or ONNX copy would win in other tools.
_LICENCE = re.compile(
    r"(LICEN[CS]E|NOTICE|COPYING|USE_).*"
    r"|(?i:(.+[-_ ])?(licen[cs]e|notice|copying|use_policy)(\.(txt|md|rst|pdf|html))?)"
)
_CONTENT_HASH = re.compile(r"[0-9a-f]{30}")
_PROCESSOR = re.compile(r".*processor_config\.json|chat_template\.json")
_MODULES = "modules.json"
PROMPTS = "config_sentence_transformers.json"
_SENTENCE_TRANSFORMERS = (_MODULES, PROMPTS, "sentence_bert_config.json")


def side_files(source: Source, *, processors: bool = True) -> list[Path]:
    """Licences, processor configs and sentence-transformers modules, relative to the folder."""
    folder = source.path
    files = [
        file
        for file in folder.iterdir()
        if _LICENCE.fullmatch(file.name)
        or file.name in _SENTENCE_TRANSFORMERS
        or (processors and _PROCESSOR.fullmatch(file.name))
    ]
    files += folder.glob("LICENSES/[!.]*")
    for module in _module_folders(folder):
        source.fetch([f"{module}/*"])
        files += (folder / module).rglob("[!.]*")
    return sorted(file.relative_to(folder) for file in files if file.is_file())


def embedding_prompts(folder: Path) -> list[str]:
    """What sentence-transformers puts before a text, such as `query: `."""
    prompts = read_json(folder / PROMPTS, optional=True).get("prompts") or {}
    return [prompt for prompt in prompts.values() if isinstance(prompt, str)]


def belongs_to(folder: Path, file: Path) -> bool:
    """Whether a file is the model's, and not a link to some other file of the user's.

    A link may lead to where the model's main files are, or into a store that names files by their
    hash, as those of the hub, DVC and git-annex do.
    """
    target = file.resolve()
    main = [folder / MODEL, *folder.glob("*.safetensors"), *folder.glob("pytorch_model*.bin")]
    homes = {path.resolve().parent for path in main}
    in_hub_cache = target.parent.name == "blobs" and target.parent.parent.match("models--*")
    in_store = in_hub_cache or bool(_CONTENT_HASH.search(target.name))
    return target.is_relative_to(folder.resolve()) or target.parent in homes or in_store


def refuse_foreign_links(folder: Path) -> None:
    """Raises if a file that must be saved with the model, whatever it holds, links outside it."""
    free_form = [file for file in tokenizer_files(folder) if not file.match("tokenizer.*")]
    for file in (folder / GENERATION, *free_form):
        if not (belongs_to(folder, file) or _beside_tokenizer(folder, file)):
            raise WorkbenchError(
                f"{file} links to {file.resolve()}, outside the model, and would be published "
                "with it. If that is meant, replace the link with a copy."
            )


def _beside_tokenizer(folder: Path, file: Path) -> bool:
    """A fine-tune may link all of its tokenizer's files to those of its base."""
    homes = {path.resolve().parent for path in folder.glob("tokenizer.*")}
    return file.resolve().parent in homes and file.resolve().name == file.name


def _module_folders(folder: Path) -> list[str]:
    if not (folder / _MODULES).is_file():
        return []
    modules = read_json_value(folder / _MODULES)
    listed = modules if isinstance(modules, list) else []
    paths = (Path(str(module.get("path", ""))) for module in listed if isinstance(module, dict))
    return [path.as_posix() for path in paths if path.parts and _stays_inside(path)]


def _stays_inside(path: Path) -> bool:
    return not path.is_absolute() and ".." not in path.parts
