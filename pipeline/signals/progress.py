"""How far each call of `prepare_final_signals` has come."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from pipeline.hashing import digest
from pipeline.model.names import snake_case
from pipeline.sources.signals import loads_folder
from pipeline.sources.signals.code_folder import CodeFolder, read_text
from pipeline.store.disk.files import write_json
from pipeline.store.disk.home import Home
from pipeline.store.disk.records import read_record


@dataclass
class Portion:
    """Describes the rows of one chunk that went through one unit, or through none. They are one batch."""

    batch: str
    chunk: int
    routes: list[str]
    signals: list[str]
    used_unit: bool
    rows_in: int
    quarantined: int
    recipe: str = ""

    def recipe_now(self, code: CodeFolder) -> str:
        names = [code.resolve(route) for route in self.routes]
        units = [code.unit_of(name) for name in names if self.used_unit or name not in code.signals]
        signals = [code.signals.get(name) for name in self.signals]
        tests = [read_text(path) for signal in signals if signal for path in code.tests_of(signal)]
        layouts = [signal and (signal.channels, signal.layout, signal.classes, signal.units) for signal in signals]
        return digest(names, [unit and (unit.name, read_text(unit)) for unit in units], layouts, tests)


@dataclass
class Call:
    name: str
    first_file: int
    batch_size: int = 0
    next_chunk: int = 0
    finished: bool = False
    parts: list[Portion] = field(default_factory=list)
    redone: list[str] = field(default_factory=list)
    """Signals whose files may still hold rows of a forgotten portion."""

    def file_number(self, chunk: int) -> int:
        return self.first_file + chunk

    def start_again(self, home: Home, without: Sequence[Portion]) -> None:
        """The call starts from its first chunk, and skips the portions that it still has."""
        self.parts = [portion for portion in self.parts if portion not in without]
        self.redone = sorted({*self.redone, *(name for portion in without for name in portion.signals)})
        self.next_chunk, self.finished = 0, False
        self.save(home)

    def save(self, home: Home) -> None:
        write_json(loads_folder(home) / f"call-{self.name}.json", self)


def find_call(home: Home, names: Sequence[str], first_file: int) -> Call:
    name = f"{snake_case('_'.join(names))[:40]}-{digest(sorted(names), first_file)[:6]}"
    return next((call for call in all_calls(home) if call.name[-6:] == name[-6:]), Call(name, first_file))


def all_calls(home: Home) -> list[Call]:
    return [read_record(path, Call) for path in sorted(loads_folder(home).glob("call-*.json"))]
