"""Holds what the app has open: a draft recipe and its last run."""

import os
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

from workbench.common.errors import UsageError, WorkbenchError
from workbench.common.files import Json
from workbench.plugin.registry import Registry
from workbench.recipe.bundled import bundled_recipes
from workbench.recipe.document import RecipeDocument, from_yaml, to_yaml
from workbench.report.report import Report
from workbench.run import folder as files
from workbench.run.follow import Follower, is_run
from workbench.tui import child, memory
from workbench.tui.draft import RECIPE_SUFFIXES, Draft


@lru_cache(maxsize=1)
def _parsed(text: str) -> Any:
    return from_yaml(text, "recipe")


@dataclass
class Work:
    """A draft recipe, its validation state, and its last run if there is one."""

    target: str
    draft: Draft
    run: Follower | None = None
    ran: str = ""
    """The recipe that `run` was started with, as validated YAML."""
    resolved: str = ""
    """The draft as validated YAML, or empty while it is invalid."""
    problem: str | None = None
    inspection: Report = field(default_factory=Report)
    """The base model's statistics, shown before any run."""

    @classmethod
    def open(cls, target: str, registry: Registry) -> Self:
        """Opens a recipe, a run folder or a model, and restores its remembered draft and run."""
        path = Path(target).expanduser()
        if target and is_run(path):
            return cls.of_run(Follower(path), registry)
        draft = Draft.open(target, registry)
        if path.resolve() in bundled_recipes():
            target = f"bundled:{path.stem}"
            draft = draft.as_copy()
        else:
            target = str(path.absolute()) if draft.document.path else draft.model
        work = cls(target, draft)
        if remembered := memory.recall(target):
            work._restore(remembered)
        return work.checked()

    @classmethod
    def resume(cls, remembered: memory.Remembered, registry: Registry) -> Self:
        """Reopens remembered work, and changes to the directory in which it began.

        Relative paths and `./runs/` are resolved from that directory.
        """
        os.chdir(remembered.directory)
        path = Path(remembered.path) if remembered.path else None
        on_disk = path and path.is_file() and RecipeDocument.read(path)
        document = on_disk or RecipeDocument.parse(remembered.saved_text, path)
        work = cls(remembered.target, Draft(document, registry))
        work._restore(remembered)
        return work.checked()

    @classmethod
    def of_run(cls, run: Follower, registry: Registry) -> Self:
        """Opens a run, with the remembered draft that started it or else its saved recipe."""
        for remembered in memory.recent_work():
            if remembered.run and Path(remembered.run) == run.folder.absolute():
                return cls.resume(remembered, registry)
        file = run.work / files.RECIPE
        data = RecipeDocument.read(file).data if file.exists() else {"model": run.report.model}
        run = Follower(run.folder.absolute())
        work = cls(str(run.folder), Draft(RecipeDocument(data), registry), run).checked()
        work.ran = work.resolved or work.draft.document.text()
        return work

    def _restore(self, remembered: memory.Remembered) -> None:
        """Restores the remembered draft and run.

        If the file has changed since, its text is shown, and undo brings the draft back.
        """
        text = self.draft.document.text()
        if remembered.unsaved:
            self.draft.replace_text(remembered.text)
            if remembered.saved_text != text:
                self.draft.replace_text(text)
        if remembered.run and is_run(Path(remembered.run)):
            with suppress(UsageError):
                self.run = Follower(Path(remembered.run))
                self.ran = remembered.ran

    @property
    def running(self) -> bool:
        return self.run is not None and self.run.running

    @property
    def report(self) -> Report:
        return self.run.report if self.run else self.inspection

    @property
    def is_current(self) -> bool:
        """Whether the run was started from the draft in its current state."""
        return self.run is not None and self.ran == (self.resolved or self.draft.document.text())

    def checked(self) -> Self:
        """Validates the draft, updates `resolved` and `problem`, and returns self."""
        try:
            self.resolved = to_yaml(self.draft.validate().to_data())
            self.problem = None
        except UsageError as error:
            self.resolved = ""
            self.problem = str(error)
        return self

    def remember(self) -> None:
        """Stores the draft and its run for the next start of the app."""
        draft = self.draft
        path = self.draft.document.path
        file = str(path.absolute()) if path else ""
        if file != self.target and file.endswith(RECIPE_SUFFIXES):  # It was saved under a new name.
            memory.forget(self.target)
            self.target = file
        remembered = memory.Remembered(
            target=self.target,
            directory=str(Path.cwd()),
            path=str(path.absolute()) if path else None,
            text=draft.document.text(),
            saved_text=draft.saved_text,
            run=str(self.run.folder.absolute()) if self.run else None,
            ran=self.ran,
        )
        memory.remember(remembered)

    def start(self) -> None:
        """Starts a run of the draft in a new run folder."""
        folder = files.new_folder(self.draft.document.path)
        try:
            self.run = child.start_run(self.resolved, folder, self.draft.registry)
            self.ran = self.resolved
        except OSError as error:
            raise WorkbenchError(f"Cannot start a run in {folder}: {error.strerror}.") from None

    def model_and_evaluation(self) -> tuple[str, Json]:
        """Returns the model and `eval` section of the recipe whose results are on screen."""
        data = _parsed(self.ran if self.run else self.resolved) or {}
        return str(data.get("model") or self.draft.model), data.get("eval") or {}

    def exported_file(self, number: int) -> str | None:
        """Returns the path that a stage's exported file has once the run is done, if any."""
        stages = self.report.stages
        name = stages[number].stats.get("file") if stages else None
        if self.run and isinstance(name, str):
            return str(self.run.folder.absolute() / name)
        return None

    def stage(self, number: int, model: str) -> Json:
        """Returns the arguments with which the backend's `find_stage` loads this stage."""
        report = self.report
        keys = report.keys or [""] * len(report.stages)
        steps = [[report.stages[index].step, keys[index]] for index in report.lineage(number)[1:]]
        saved = None
        if self.run and number and report.outcome == "done":
            name = report.stages[number].saved or (number == report.result and files.MODEL)
            saved = str(self.run.folder.absolute() / name) if name else None
        return {"model": model, "steps": steps, "saved": saved}
