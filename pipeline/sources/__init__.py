"""The sources that a home can run: the built-in ones, and those in its `sources` folder."""

import re
import runpy
import traceback
from collections.abc import Callable
from importlib import import_module
from pathlib import Path

from pipeline.errors import DeclarationError, HealthpipeError, UsageError, suggest
from pipeline.model.settings import resolve
from pipeline.model.source import AddRules, Source
from pipeline.store.home import Home

BUILT_IN = ("ehr", "tb", "labs", "beneficiaries", "signals")


def find_source(home: Home, name: str, warn: Callable[[str], None] = lambda problem: None) -> Source:
    """`warn` hears of mistakes in other sources, which do not stop this one."""
    catalogue = _Catalogue(home)
    if name not in catalogue.names and name not in catalogue.problems:
        hint = suggest(name, catalogue.names)
        raise UsageError(" ".join([f"There is no source '{name}'; {hint}", *catalogue.problems.values()]))
    source = catalogue.source(name)
    for problem in dict.fromkeys(catalogue.problems.values()):
        warn(f"not loaded: {problem}")
    return source


def load_sources(home: Home) -> tuple[list[Source], dict[str, str]]:
    """The sources that work, and what is wrong with each of the others."""
    catalogue = _Catalogue(home)
    sources, problems = [], dict(catalogue.problems)
    for name in catalogue.names:
        try:
            source = catalogue.source(name)
            resolve(source, home.settings(), {})
            sources.append(source)
        except HealthpipeError as error:
            problems[name] = str(error)
    return sources, problems


class _Catalogue:
    def __init__(self, home: Home) -> None:
        self._home = home
        self.problems: dict[str, str] = {}
        self._own: dict[str, tuple[Path, Source]] = {}
        self._additions: list[tuple[Path, AddRules]] = []
        for path in sorted((home.root / "sources").glob("[!._]*.py")):
            self._read(path)
        for path, addition in self._additions:
            if addition.source not in self.names and addition.source not in self.problems:
                hint = suggest(addition.source, self.names)
                self.problems[path.stem] = f"{path}: there is no source '{addition.source}' to add rules to; {hint}"
        sections = {name for name, content in home.settings().items() if isinstance(content, dict)}
        for unknown in sorted(sections - set(self.names)) if not self.problems else ():
            raise UsageError(
                f"healthpipe.toml has a section for no source, '{unknown}'; {suggest(unknown, self.names)}"
            )

    @property
    def names(self) -> list[str]:
        return [*BUILT_IN, *self._own]

    def source(self, name: str) -> Source:
        if name in self.problems:
            raise DeclarationError(self.problems[name])
        path, source = self._own.get(name) or (None, self._built_in(name))
        try:
            if path:
                _rehearse(source)
            for path, addition in self._additions:  # noqa: B007
                if addition.source == name:
                    _rehearse(source := addition.applied_to(source))
        except HealthpipeError as error:
            raise DeclarationError(f"{path}: {error}") from None
        return source

    def _built_in(self, name: str) -> Source:
        """A module has a `source`, or a `source_for` if files in the home extend it."""
        module = import_module(f"pipeline.sources.{name}")
        source: Source = module.source_for(self._home) if hasattr(module, "source_for") else module.source
        return source

    def _read(self, path: Path) -> None:
        try:
            values = list(runpy.run_path(str(path)).values())
            sources = [v for v in values if isinstance(v, Source) and not _is_built_in(v)]
            additions = [value for value in values if isinstance(value, AddRules)]
            if not sources and not additions:
                raise DeclarationError("It declares nothing; write `source = Source(...)` or `rules = AddRules(...)`.")
            for source in sources:
                if source.name in self.names and self._own.get(source.name, (None, None))[1] is not source:
                    raise DeclarationError(f"The source name '{source.name}' is taken.")
                self._own[source.name] = (path, source)
            self._additions += [(path, addition) for addition in additions]
        except (Exception, SystemExit) as error:  # The file is the user's own program, and may raise anything.
            # A source must not run without the rules that the broken file meant to add.
            amended = re.findall(r"""AddRules\(\s*(?:source\s*=\s*)?["'](\w+)""", path.read_text("utf-8", "replace"))
            for name in amended or [path.name if path.stem in self.names else path.stem]:
                self.problems[name] = _describe(path, error)


def _is_built_in(source: Source) -> bool:
    return (
        source.name in BUILT_IN and getattr(import_module(f"pipeline.sources.{source.name}"), "source", None) is source
    )


def _rehearse(source: Source) -> None:
    from pipeline.engine.steps.rehearsal import rehearse

    rehearse(source)


def _describe(path: Path, error: BaseException) -> str:
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
    if isinstance(error, SyntaxError) and not lines:
        return f"{path}, line {error.lineno}: {error.msg}."
    what = str(error) if isinstance(error, HealthpipeError) else f"{type(error).__name__}: {error}."
    return f"{path}, line {lines[-1]}: {what}" if lines else f"{path}: {what}"
