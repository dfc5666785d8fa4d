"""Locates a model or a tokenizer: a local path, or a hub name with an optional `@revision`."""

import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from pydantic import ConfigDict, RootModel, ValidationInfo, model_validator

from workbench.common.downloads import progress_bar
from workbench.common.errors import WorkbenchError, without_secrets
from workbench.common.paths import IS_PATH, absolute, base_folder, no_such_path

HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?(@[\w./-]+)?", re.ASCII)
_LICENCES = ("LICEN[CS]E*", "[Ll]icen[cs]e*", "NOTICE*", "[Nn]otice*", "COPYING*", "USE_*")
SMALL_FILES = ["*.json", "*.jinja", "tokenizer.model", "README.md", *_LICENCES]


class Source(RootModel[str]):
    """An option that names a model or a tokenizer."""

    model_config = ConfigDict(frozen=True, json_schema_extra=IS_PATH)

    @model_validator(mode="before")
    @classmethod
    def _resolve(cls, value: Any, info: ValidationInfo) -> Any:
        if not isinstance(value, str | Path):
            return value
        name = str(value).strip()
        if not name:
            raise ValueError("Give a hub name or a path.")
        path = absolute(name, base_folder(info))
        if path.exists():
            return str(path)
        if HUB_NAME.fullmatch(name) and path.suffix not in (".json", ".model", ".yaml", ".yml"):
            return name
        raise ValueError(no_such_path(path))

    @property
    def is_local(self) -> bool:
        """Whether this is a local path, and not a hub name."""
        return Path(self.root).is_absolute()

    @property
    def name(self) -> str:
        """A name that is safe to publish: the hub name, or the last part of the path."""
        return Path(self.root).name if self.is_local else self.root.partition("@")[0]

    @cached_property
    def path(self) -> Path:
        """The local path. From the hub, this fetches everything but the weights."""
        if self.is_local:
            return Path(self.root)
        path = self._download(self.root.partition("@")[2] or None, SMALL_FILES)
        if (path / "vocab.json").exists() and not (path / "tokenizer.json").exists():
            self._download(path.name, ["merges.txt"])
        return path

    def fetch(self, files: Sequence[str]) -> None:
        """Downloads more files of the same revision into `path`, if the source has them."""
        missing = [file for file in files if not (self.path / file).exists()]
        if missing and not self.is_local:
            self._download(self.path.name, missing)

    def pinned(self) -> Self:
        """Returns the source with a hub name pinned to its current commit."""
        return self if self.is_local else self.model_construct(f"{self.name}@{self.path.name}")

    def _download(self, revision: str | None, files: list[str]) -> Path:
        from huggingface_hub import logging, snapshot_download
        from huggingface_hub.utils.tqdm import disable_progress_bars

        disable_progress_bars()
        logging.set_verbosity_error()  # It warns of each optional file that a model lacks.
        bar = progress_bar(self.name)
        try:
            return Path(
                snapshot_download(
                    self.name, revision=revision, allow_patterns=files, tqdm_class=bar
                )
            )
        except Exception as error:  # The HTTP client raises errors too, not only the hub library.
            if snapshot := getattr(error, "snapshot_path", None):
                # Offline, with a partial snapshot: transformers fetches no README, for example.
                # If a required file is missing, a later error names it.
                return Path(snapshot)
            raise WorkbenchError(self._download_problem(error, revision)) from None

    def _download_problem(self, error: Exception, revision: str | None) -> str:
        """Returns a message that explains a failed download, and what to do about it."""
        from huggingface_hub import errors

        causes = [error, error.__cause__]
        responses = (getattr(cause, "response", None) for cause in causes)
        status = next(
            (response.status_code for response in responses if response is not None), None
        )
        detail = next(iter(without_secrets(error).strip().splitlines()), type(error).__name__)
        if any(isinstance(cause, errors.GatedRepoError) for cause in causes):
            return f"{self.name} is gated. Accept its terms on the hub, then run `hf auth login`."
        if "path" in vars(self):  # The model was found before.
            return f"The download of {self.name} broke off. Run it again to go on. ({detail})"
        no_model = isinstance(error, errors.RepositoryNotFoundError)
        if revision and status == 404 and not no_model:
            return f"{self.name} has no branch, tag or commit '{revision}' on the hub."
        path = Path(self.name).absolute()
        local = no_such_path(path)
        if status not in (401, 403, 404) and not isinstance(error, errors.HFValidationError):
            return (
                f"{local} The hub did not provide '{self.name}': check the connection. ({detail})"
            )
        like_a_folder = "/" not in self.name or path.parent.exists()
        private = "" if like_a_folder else " If it is private, run `hf auth login`."
        return f"{local} The hub has no model '{self.name}' either.{private}"
