"""A team's code folder: definitions, the map of names, processing units, tests and dictionaries."""

import ast
import csv
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from pipeline.errors import DeclarationError, HealthpipeError, StepError
from pipeline.hashing import code_digest, digest
from pipeline.sources.signals.definitions import Signal, parse_signals


def read_text(path: Path) -> str:
    return path.read_text("utf-8-sig", "replace") if path.is_file() else ""


def own_code() -> str:
    """Changes with healthpipe's own code for signals."""
    return code_digest(("sources/signals",), ("pandas",))


class CodeFolder:
    def __init__(self, root: Path, workdir: Path) -> None:
        self.root = root
        self.workdir = workdir
        definitions = root / "configs" / "rep.signals"
        self.signals = parse_signals(read_text(definitions), str(definitions))
        self._spellings = {name.lower(): name for name in self.signals}

    @cached_property
    def _mapped(self) -> dict[str, str]:
        """Reads map.tsv by the headers `source` and `destination`. A file without them has just those two columns."""
        path = self.root / "configs" / "map.tsv"
        rows = [
            [cell.strip() for cell in row] for row in csv.reader(read_text(path).splitlines(), delimiter="\t") if row
        ]
        header = [cell.lower() for cell in rows[0]] if rows else []
        if {"source", "destination"} <= set(header):
            source, destination, rows = header.index("source"), header.index("destination"), rows[1:]
        elif any(len(row) > 1 and row[1].isdecimal() for row in rows):
            raise DeclarationError(
                f"{path} has a number where a signal belongs; head its columns source and destination."
            )
        else:
            source, destination = 0, 1
        return {
            row[source]: row[destination] for row in rows if len(row) > max(source, destination) and row[destination]
        }

    @property
    def has_a_map(self) -> bool:
        return bool(self._mapped)

    def resolve(self, delivered: str) -> str:
        """The signal, tag or unit that a delivered name stands for. The map counts even for a signal's own name."""
        name = self._mapped.get(delivered.strip(), delivered.strip())
        return self._spellings.get(name.lower(), name)

    def named(self, given: str) -> str:
        """Returns the signal for a name that the team's own code gives."""
        return given.strip() if given.strip() in self.signals else self.resolve(given)

    def is_demographic(self, name: str) -> bool:
        tagged = [signal for signal in self.signals.values() if name == signal.name or name in signal.classes]
        return bool(tagged) and all(signal.table == "demographics" for signal in tagged)

    def unit_file(self, name: str) -> Path:
        return self.root / "signal_processings" / f"{name}.py"

    def unit_of(self, name: str) -> Path | None:
        """The name's own unit, then its tags' from last to first. A stub that nobody has filled in is no unit."""
        present = {path.stem: path for path in (self.root / "signal_processings").glob("*.py")}
        found = (present[each] for each in self._name_and_tags(name) if each in present)
        return next((path for path in found if _has_code(path)), None)

    def tests_of(self, signal: Signal) -> list[Path]:
        folders = (self.root / "tests" / each for each in self._name_and_tags(signal.name))
        return [path for folder in folders for path in sorted(folder.glob("[!._]*.py"))]

    def version(self) -> str:
        """Changes with anything that decides what a delivery becomes before it is judged."""
        units = sorted((self.root / "signal_processings").glob("*.py"))
        tests = [read_text(path) for signal in self.signals.values() for path in self.tests_of(signal)]
        return digest(self.signals, self._mapped, [(path.name, read_text(path)) for path in units], tests)

    def _name_and_tags(self, name: str) -> list[str]:
        return [name, *reversed(self.signals[name].classes)] if name in self.signals else [name]


def _has_code(path: Path) -> bool:
    try:
        return bool(ast.parse(path.read_bytes()).body)
    except (SyntaxError, ValueError):
        return True  # Running it says what is wrong.


@contextmanager
def users_code(what: str, path: Path, where: str) -> Iterator[None]:
    """Names the file, its line and the chunk. Most exceptions quote a value, so few keep their message."""
    try:
        yield
    except HealthpipeError:
        raise
    except (Exception, SystemExit) as error:  # The file is the user's own program, and may raise anything.
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        line = frames[-1].lineno if frames else getattr(error, "lineno", None) or 1
        said = str(getattr(error, "msg", error)).partition("\n")[0]
        quotes_only_code = isinstance(error, NameError | SyntaxError | ImportError | AttributeError | ZeroDivisionError)
        detail = f": {said}" if said and (quotes_only_code or said.strip("'") in read_text(path)) else ""
        raise StepError(
            f"The {what} {path}, line {line}, failed on {where} with {type(error).__name__}{detail}. "
            "Finished chunks are kept; mend it and run again."
        ) from error
