"""Loads the Python files and packages in a home's `sources` folder, which may import each other."""

import importlib
import re
import runpy
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, is_dataclass
from importlib.machinery import PathFinder
from pathlib import Path
from types import FunctionType

import pipeline
from pipeline.errors import HealthpipeError, suggest
from pipeline.model.declaration.source import AddRules, Source
from pipeline.model.declaration.tables import Relation

_loading = threading.RLock()
_folders: list[str] = []
"""The one that is on the import path. It stays there, since a derived table's function may import late."""


@dataclass
class OwnFile:
    path: Path
    values: list[object] = field(default_factory=list)
    problem: str = ""

    @property
    def text(self) -> str:
        files = sorted(self.path.rglob("*.py")) if self.path.is_dir() else [self.path]
        return "\n".join(file.read_text("utf-8", "replace") for file in files if not _is_a_test(file))

    @property
    def declares(self) -> bool:
        return any(isinstance(value, Source | AddRules) for value in self.values)

    def imports(self, other: "OwnFile") -> bool:
        return bool(re.search(rf"^\s*(from|import) (.*, *)?{re.escape(other.path.stem)}\b", self.text, re.MULTILINE))

    @property
    def could_be_shared(self) -> bool:
        """Says whether a file without a source may be meant for others, as a code list is.

        A lone table is more likely a slip.
        """
        useful = any(isinstance(value, list | tuple | set | dict | FunctionType) for value in self.values)
        return useful and not any(isinstance(value, Relation) for value in self.values)


def own_files(folder: Path) -> list[OwnFile]:
    packages = (marker.parent for marker in folder.glob("[!._]*/__init__.py"))
    paths = sorted(path for path in (*folder.glob("[!._]*.py"), *packages) if not _is_a_test(path))
    if not paths:
        return []
    with _importing_from(folder):
        return [_loaded(path) for path in paths]


def _is_a_test(path: Path) -> bool:
    """A source may be called test_results, so the name alone does not tell."""
    if path.is_dir() or path.name == "conftest.py":
        return path.name in ("tests", "conftest.py")
    is_named_so = path.stem.startswith("test_") or path.stem.endswith("_test")
    return is_named_so and not re.search(r"^\w+ *= *(Source|AddRules)\(", path.read_text("utf-8", "replace"), re.M)


@contextmanager
def _importing_from(folder: Path) -> Iterator[None]:
    """Every load sees the files as they are now, and none of another home's."""
    with _loading:
        ours = tuple(f"{each}/" for each in (*_folders, folder))
        for name, module in list(sys.modules.items()):
            file = getattr(module, "__dict__", {}).get("__file__") or ""
            if file.startswith(ours) and not _is_a_test(Path(file)):
                del sys.modules[name]
        sys.path[:] = [*(each for each in sys.path if each not in _folders), str(folder)]
        _folders[:] = [str(folder)]
        importlib.invalidate_caches()
        before, sys.dont_write_bytecode = sys.dont_write_bytecode, True
        try:
            yield
        finally:
            sys.dont_write_bytecode = before


def _loaded(path: Path) -> OwnFile:
    found = None if "." in path.stem else PathFinder.find_spec(path.stem)
    is_hidden = path.stem in sys.stdlib_module_names or not (found and Path(found.origin or "").is_relative_to(path))
    try:
        if path.is_dir() and is_hidden:
            return OwnFile(path, problem=f"{path}: Python has another module of that name; rename the folder.")
        # As a module, so that a file which imports it gets the same objects.
        named = runpy.run_path(str(path)) if is_hidden else vars(importlib.import_module(path.stem))
    except (Exception, SystemExit) as error:  # The file is the user's own program, and may raise anything.
        return OwnFile(path, problem=_describe(path, error))
    return OwnFile(path, [value for name, value in named.items() if not name.startswith("__")])


def _describe(path: Path, error: BaseException) -> str:
    own = [
        frame for frame in traceback.extract_tb(error.__traceback__) if Path(frame.filename).is_relative_to(path.parent)
    ]
    if isinstance(error, SyntaxError) and Path(error.filename or "").is_relative_to(path.parent):
        return f"{error.filename}, line {error.lineno}: {error.msg}."
    what = (
        str(error) if isinstance(error, HealthpipeError) else _wrong_call(error) or f"{type(error).__name__}: {error}."
    )
    return f"{own[-1].filename}, line {own[-1].lineno}: {what}" if own else f"{path}: {what}"


def _wrong_call(error: BaseException) -> str | None:
    called = re.match(r"(\w+)\.__init__\(\) (.*)", str(error)) if isinstance(error, TypeError) else None
    if not called or not is_dataclass(declaration := getattr(pipeline, called[1], None)):
        return None
    options, named = [each for each in fields(declaration) if each.init], re.findall(r"'(\w+)'", called[2])
    if "unexpected" in called[2]:
        return f"{called[1]} has no option '{named[0]}'; {suggest(named[0], (each.name for each in options))}"
    if "missing" in called[2]:
        return f"{called[1]} needs {' and '.join(f'{name}=' for name in named)}."
    plain = ", ".join(each.name for each in options if not each.kw_only)
    return f"{called[1]} takes {plain} once each, and then only options with their names, as in about='...'."
