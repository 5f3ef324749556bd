"""A function of the user's, which writes files into a folder."""

import inspect
import traceback
from collections.abc import Generator
from datetime import date
from importlib import import_module
from pathlib import Path

from pipeline.engine.reading.folders import paths_in
from pipeline.errors import UsageError
from pipeline.fetching.base import Brought, FetchError, Job, content_of
from pipeline.store.exchanges.fetches import Place


class Function:
    """It is called with the folder and, if it takes a second argument, with the text that it last returned."""

    def __init__(self, job: Job) -> None:
        self.job, self.where = job, job.address
        self._module, _, self._name = job.address.removeprefix("python:").partition(":")
        if not all(word.isidentifier() for word in (*self._module.split("."), self._name)):
            raise UsageError("Setting 'fetch.from' names a function as python:module:function.")

    def fetch(self, place: Place) -> Generator[Brought, None, None]:
        folder, place = self.job.empty_folder(), place if place.get("function") == self.where else {}
        since = self._call(folder, place.get("since"))
        after = place | {"function": self.where} | ({} if since is None else {"since": since})
        if any(path.is_symlink() for path in folder.rglob("*")):
            raise FetchError("The function made a link, whose target could change; let it copy the file.")
        if not paths_in(folder) or (content := content_of(folder)) == place.get("content"):
            yield Brought(after)
        else:
            yield Brought(after | {"content": content}, folder, date.today())

    def _call(self, folder: Path, since: str | None) -> str | None:
        try:
            # Loading the source has put the home's `sources` folder on the import path.
            if callable(function := getattr(import_module(self._module), self._name, None)):
                takes_since = len(inspect.signature(function).parameters) > 1
                returned = function(folder, since) if takes_since else function(folder)
        except (Exception, SystemExit) as error:  # It is the user's own program, and its words may hold anything.
            raise self._explained(error) from None
        if not callable(function):
            raise UsageError(f"The module {self._module} has no function {self._name}.")
        if takes_since and not isinstance(returned, str | None):
            raise UsageError(f"{self._name} must return its place as text, or None.")
        return returned if takes_since else None

    def _explained(self, error: BaseException) -> Exception:
        if isinstance(error, ModuleNotFoundError):
            return UsageError(f"There is no module {error.name}; put it in the home's `sources` folder, or install it.")
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if Path(frame.filename).is_relative_to(self.job.home)] or frames
        place = f"{Path(own[-1].filename).name}, line {own[-1].lineno}"
        return FetchError(
            f"{self._name} raised {type(error).__name__} in {place}; call it yourself to see the message."
        )
