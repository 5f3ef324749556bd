"""How far each source has fetched, how its last fetch ended, and where each fetched delivery came from."""

from dataclasses import dataclass, field
from pathlib import Path

from typing_extensions import TypedDict  # Pydantic needs this one before Python 3.12.

from pipeline.store.disk.files import write_json, write_text
from pipeline.store.disk.home import Home
from pipeline.store.disk.locks import is_locked
from pipeline.store.disk.records import find_record

Place = dict[str, str]
"""What a fetcher needs to know what is new. It holds hashes, times and the URLs of jobs, and no name or cell."""
KILLED = "It was killed."


class Counts(TypedDict):
    """What comparing one table with its origin found."""

    rows: int
    archived: int
    """How many more rows the origin once had, which are kept here."""
    is_whole: bool
    """The delivery has all the rows, and not only those that differ."""


@dataclass(frozen=True)
class Fetched:
    """The record of one delivery, which is kept even if the delivery is not."""

    delivery: str
    """Its folder in the inbox."""
    where: str
    """Without a user or a password."""
    when: str
    as_of: str | None = None
    counts: dict[str, Counts] | None = None
    """By table. None unless the origin was compared with what was fetched before."""


@dataclass
class FetchState:
    place: Place = field(default_factory=dict)
    started: str = ""
    is_running: bool = False
    failures: int = 0
    """In a row."""
    error: str = ""
    landing: Fetched | None = None
    next_place: Place = field(default_factory=dict)
    """It becomes the place once the delivery that is `landing` is in the inbox."""
    undone: list[str] = field(default_factory=list)
    """The compared batches that were undone when the place was reached."""


def read_state(home: Home, source: str) -> FetchState:
    return find_record(_state_file(home, source), FetchState) or FetchState()


def save_state(home: Home, source: str, state: FetchState) -> None:
    write_json(_state_file(home, source), state)


def note_fetched(home: Home, source: str, record: Fetched) -> None:
    write_json(_folder(home, source) / f"{record.delivery}.json", record)
    if record.counts is not None:  # Every view asks, and listing a folder is quicker than reading its records.
        write_text(_folder(home, source) / "compared" / record.delivery, "")


def compared_batches(home: Home, source: str) -> set[str]:
    return {path.name for path in (_folder(home, source) / "compared").glob("[!.]*")}


def counts_of(home: Home, source: str, batch: str) -> dict[str, Counts]:
    record = find_record(_folder(home, source) / f"{batch}.json", Fetched)
    return (record.counts if record else None) or {}


def hashes_file(home: Home, source: str, name: str) -> Path:
    """Returns the file with a hash of each record of one table, as it was last fetched."""
    return _folder(home, source) / "hashes" / name


def forget_unused_hashes(home: Home, source: str, state: FetchState) -> None:
    for path in (_folder(home, source) / "hashes").glob("*"):
        if path.name not in (*state.place.values(), *state.next_place.values()):
            path.unlink()


def fetched_deliveries(home: Home, source: str) -> dict[Path, Fetched]:
    """Returns the fetched deliveries by their path in the inbox, oldest first."""
    records = (find_record(path, Fetched) for path in _folder(home, source).glob("[!.]*.json"))
    return {home.inbox(source) / each.delivery: each for each in sorted(filter(None, records), key=lambda r: r.when)}


def was_fetched(home: Home, source: str, batch: str) -> bool:
    return (_folder(home, source) / f"{batch}.json").exists()


def is_fetching(home: Home, source: str) -> bool:
    return is_locked(home, "fetch", source)


def last_failure(home: Home, source: str) -> FetchState | None:
    """Returns the state of the last fetch, if it failed or was killed and the source is still fetched."""
    own, state = home.settings().get(source), read_state(home, source)
    if not isinstance(own, dict) or "fetch" not in own:
        return None
    # It is read twice, since a fetch may end between the reading and the look at its lock.
    if state.is_running and not is_fetching(home, source) and read_state(home, source) == state:
        state.failures, state.error = state.failures + 1, KILLED
    return state if state.failures else None


def fetch_problem(home: Home, source: str) -> str | None:
    failure = last_failure(home, source)
    return f"The last fetch of {source} failed. {failure.error}" if failure else None


def fetch_problems(home: Home) -> dict[str, str]:
    """Says, by source, what is wrong with its fetch. That includes a source which has no batch yet."""
    return {name: problem for name in home.settings() if name.isidentifier() and (problem := fetch_problem(home, name))}


def _folder(home: Home, source: str) -> Path:
    return home.lake / source / "fetched"


def _state_file(home: Home, source: str) -> Path:
    # Without .json, since an erasure rewords those files, and could change a place.
    return _folder(home, source) / "state"
