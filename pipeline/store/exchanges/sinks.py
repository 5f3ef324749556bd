"""What each sink was last given, and where exports went."""

from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from pipeline.hashing import digest
from pipeline.model.settings.resolving import Settings
from pipeline.store.disk.files import write_json
from pipeline.store.disk.home import Home
from pipeline.store.disk.records import find_record
from pipeline.store.lake.published import Edition, read_shown


@dataclass(frozen=True)
class Fed:
    state: str = ""
    warnings: list[str] = field(default_factory=list)
    at: str = ""
    place: str = ""


def last_fed(home: Home, source: str, sink: str) -> Fed:
    return find_record(_file(home, source, sink), Fed) or Fed()


def note_fed(home: Home, source: str, sink: str, fed: Fed) -> None:
    write_json(_file(home, source, sink), fed)


def forget_fed(home: Home, source: str, sink: str) -> None:
    """The nightly run then feeds it, if nothing has before."""
    _file(home, source, sink).unlink(missing_ok=True)


@dataclass(frozen=True)
class Left:
    """Where an export was last written, which whoever erases a person must know."""

    place: str
    at: str
    is_deidentified: bool = False


def note_export(home: Home, source: str, left: Left) -> None:
    with suppress(OSError):  # A home that cannot be written to can still be exported.
        write_json(home.lake / source / "exported" / f"{digest(left.place)}.json", left)


def exports_of(home: Home, source: str) -> dict[Path, Left]:
    paths = sorted((home.lake / source).glob("exported/[!.]*.json"))
    return {path: left for path in paths if (left := find_record(path, Left))}


def _file(home: Home, source: str, sink: str) -> Path:
    return home.lake / source / "sinks" / f"{sink}.json"


def state_of(editions: list[Edition], settings: Settings, name: str) -> str:
    """A hash of all that decides what the sink is given."""
    delivery = settings.dhis2.model_dump(exclude={"token_variable", "batch_size"}, exclude_defaults=True)
    return digest(
        [edition.steps for edition in editions], settings.sinks[name].model_dump(exclude_defaults=True), delivery
    )


def not_given_what_readers_see(home: Home, source: str, settings: Settings) -> list[str]:
    editions = read_shown(home, source)
    return [name for name in settings.sinks if last_fed(home, source, name).state != state_of(editions, settings, name)]
