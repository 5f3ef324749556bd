"""The sources that a home can run: the built-in ones, and those in its `sources` folder."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from pipeline.errors import DeclarationError, HealthpipeError, UsageError, suggest
from pipeline.model.declaration.links import paired
from pipeline.model.declaration.source import AddRules, Source
from pipeline.model.rules.declared import References
from pipeline.model.settings.resolving import resolve
from pipeline.sources.own_files import OwnFile, own_files
from pipeline.store.disk.home import Home

if TYPE_CHECKING:
    from pipeline.engine.plan import Plan

BUILT_IN = ("ehr", "tb", "labs", "beneficiaries", "signals")


def find_source(
    home: Home, name: str, warn: Callable[[str], None] = lambda problem: None, *, rehearsed: bool = True
) -> Source:
    """Loads a source by name.

    `warn` hears of mistakes in other sources, which do not stop this one. Unless `rehearsed`, no SQL is tried.
    """
    catalogue = _Catalogue(home, rehearsed=rehearsed)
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
    for name in (name for name in catalogue.names if name not in catalogue.hidden):
        try:
            source = catalogue.source(name)
            resolve(source, home.settings(), {})
            sources.append(source)
        except HealthpipeError as error:
            problems[name] = str(error)
    return sources, problems


class _Catalogue:
    def __init__(self, home: Home, *, rehearsed: bool = True) -> None:
        self._home, self._rehearse = home, _rehearse if rehearsed else lambda home, source: None
        self.problems: dict[str, str] = {}
        self._own: dict[str, tuple[Path, Source]] = {}
        self._additions: list[tuple[Path, AddRules]] = []
        files = own_files(home.root / "sources")
        for file in files:
            self._take(file, [other for other in files if other is not file])
        for path, addition in self._additions:
            if addition.source not in self.names and addition.source not in self.problems:
                hint = suggest(addition.source, self.names)
                self.problems[path.stem] = f"{path}: there is no source '{addition.source}' to add rules to; {hint}"
        sections = {name for name, content in home.settings().items() if isinstance(content, dict)}
        if not self.problems and (unknown := min(sections - set(self.names), default=None)):
            raise UsageError(
                f"healthpipe.toml has a section for no source, '{unknown}'; {suggest(unknown, self.names)}"
            )

    @property
    def names(self) -> list[str]:
        return [*BUILT_IN, *self._own]

    @property
    def hidden(self) -> set[str]:
        """The built-in sources that the team has not asked for."""
        wanted = self._home.settings().get("built_in_sources", list(BUILT_IN))
        names = set(map(str, wanted if isinstance(wanted, list) else [wanted]))
        if unknown := sorted(names - set(BUILT_IN)):
            raise UsageError(f"built_in_sources names '{unknown[0]}', which is none; {suggest(unknown[0], BUILT_IN)}")
        return set(BUILT_IN) - names

    def source(self, name: str, waiting: Sequence[str] = ()) -> Source:
        """Loads one source. `waiting` are the sources that read it, and that it therefore cannot read."""
        if name in self.problems:
            raise DeclarationError(self.problems[name])
        path, source = self._own.get(name) or (None, self._built_in(name))
        if source.follows and source.follows.source in waiting:
            raise DeclarationError(f"{name} is made from {source.follows.source}, so that cannot read it.")
        try:
            if path:
                self._rehearse(self._home, source := self._with_others(source, waiting))
            for path, addition in self._additions:  # noqa: B007
                if addition.source == name:
                    self._rehearse(self._home, source := self._with_others(addition.applied_to(source), waiting))
        except HealthpipeError as error:
            raise DeclarationError(f"{path}: {error}") from None
        return source

    def _built_in(self, name: str) -> Source:
        """A module has a `source`, or a `source_for` if files in the home extend it."""
        module = import_module(f"pipeline.sources.{name}")
        source: Source = module.source_for(self._home) if hasattr(module, "source_for") else module.source
        return source

    def _with_others(self, source: Source, waiting: Sequence[str]) -> Source:
        others: dict[str, Source] = {}
        for qualified in (name for step in _plan(source).steps.values() for name in step.foreign):
            name, table = qualified.split(".", 1)
            if name in (*waiting, source.name):
                circle = " reads ".join([*waiting, source.name, name][[*waiting, source.name].index(name) :])
                raise DeclarationError(f"It reads {qualified}, but sources cannot read each other: {circle}.")
            if name not in self.names:
                usable = set(self.names) - {*waiting, source.name}
                raise DeclarationError(
                    f"It reads {qualified}, but cannot read a source '{name}'; {suggest(name, usable)}"
                )
            others[name] = self.source(name, [*waiting, source.name])
            if table not in (tables := _plan(others[name]).writer):
                raise DeclarationError(f"It reads {qualified}, and {name} has no such table; {suggest(table, tables)}")
        source = replace(source, others=others) if others else source
        for rule in (rule for table in source.tables for rule in table.rules if isinstance(rule, References)):
            if parent := source.referred_to(rule):
                paired(rule, parent)
        return source

    def _take(self, file: OwnFile, others: Sequence[OwnFile]) -> None:
        path, problem = file.path, file.problem
        if not (problem or file.declares or file.could_be_shared or any(other.imports(file) for other in others)):
            problem = f"{path}: It declares nothing; write `source = Source(...)` or `rules = AddRules(...)`."
        for source in (value for value in file.values if isinstance(value, Source) and not _is_built_in(value)):
            if source.name not in self.names:
                self._own[source.name] = (path, source)
            elif self._own.get(source.name, (None, None))[1] is not source:
                problem = f"{path}: The source name '{source.name}' is taken."
        known = [addition for _, addition in self._additions]
        additions = (value for value in file.values if isinstance(value, AddRules))
        self._additions += [(path, addition) for addition in additions if not any(addition is each for each in known)]
        if problem:
            # A source must not run without the rules that the broken file meant to add.
            amended = re.findall(r"""AddRules\(\s*(?:source\s*=\s*)?["'](\w+)""", file.text)
            self.problems |= dict.fromkeys(amended or [path.name if path.stem in self.names else path.stem], problem)


def _is_built_in(source: Source) -> bool:
    return (
        source.name in BUILT_IN and getattr(import_module(f"pipeline.sources.{source.name}"), "source", None) is source
    )


def _rehearse(home: Home, source: Source) -> None:
    from pipeline.engine.steps.rehearsal import rehearse

    rehearse(home, source)


def _plan(source: Source) -> "Plan":
    from pipeline.engine.plan import Plan

    return Plan(source)
