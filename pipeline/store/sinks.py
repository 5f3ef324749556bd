"""What each sink was last given."""

from dataclasses import dataclass, field
from pathlib import Path

from pipeline.store.files import write_json
from pipeline.store.home import Home
from pipeline.store.records import find_record


@dataclass(frozen=True)
class Fed:
    state: str = ""
    warnings: list[str] = field(default_factory=list)
    at: str = ""


def last_fed(home: Home, source: str, sink: str) -> Fed:
    return find_record(_file(home, source, sink), Fed) or Fed()


def note_fed(home: Home, source: str, sink: str, fed: Fed) -> None:
    write_json(_file(home, source, sink), fed)


def _file(home: Home, source: str, sink: str) -> Path:
    return home.lake / source / "sinks" / f"{sink}.json"
