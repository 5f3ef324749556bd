"""What people decided. Each decision is one file that only an erasure changes; a later one can reverse it."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from pathlib import Path
from typing import Any, Literal, TypedDict

from pipeline.model.facts.files import FileRef
from pipeline.model.facts.places import number_of as number_of_row
from pipeline.model.facts.problems import LOSSES, Problem
from pipeline.store.disk.files import now, write_json
from pipeline.store.disk.home import Home
from pipeline.store.disk.records import read_record

Kind = Literal["accept", "undo", "release", "reject", "same", "different", "keep", "done", "reverse", "lost", "erase"]
VERDICTS = ("same", "different", "keep", "done")
Match = dict[str, str | None]


def new_id() -> str:
    return os.urandom(5).hex()


@dataclass(frozen=True)
class Effect:
    """What a decision does to one record, which is found by what was delivered and not by its row number."""

    does: Literal["waive", "dismiss", "amend", "reject", "withhold", "stay"]
    """`waive` lets in a row that a rule removed, and `dismiss` closes a finding that changed nothing.

    `stay` names the copy for whose sake others are withheld. Without it, they no longer are.
    """
    batch: str
    match: Match
    """Delivered text, by raw column. If the sender changes any of it, the decision no longer applies."""
    nth: int = 1
    """Which of the rows that match."""
    rule: str | None = None
    values: dict[str, str] = field(default_factory=dict)


Does = Literal[
    "person", "part_of_a_key", "erase", "erase_unowned", "spare", "placeless", "clear", "in_a_line", "rename"
]


@dataclass(frozen=True)
class Mark:
    """How something of an erased person's is known again, without saying what it was.

    - `person` holds their keys, and `part_of_a_key` the last column of a key of several, which alone erases nothing.
    - `erase` holds other cells of their rows. `erase_unowned` does too, for rows that lead to no other person.
    - `spare` holds rows that came with their key by mistake, and `placeless` those that replaced no other person's.
    - `clear` empties the last of its cells in somebody else's row.
    - `in_a_line` and `rename` hold ids and names to look for in lines that cannot be split, and in names of files.
    """

    does: Does
    hashes: list[str]
    table: str = ""
    """For `person`, the column with the id."""
    columns: list[str] = field(default_factory=list)
    """Raw ones, where none stands for the whole row. For `person`, the list's key."""
    scope: str = ""
    people: str = ""
    """For `person`, the list of people, as `source.table`."""

    @property
    def key(self) -> list[str]:
        """Returns the columns whose values a `person` effect hashes."""
        return self.columns or [self.table]


@dataclass(frozen=True)
class Decision:
    """A decision about several rows has one of these for each row, all with one `id`, and all in one file."""

    kind: Kind
    source: str
    batch: str
    who: str
    why: str = ""
    table: str | None = None
    row: int | None = None
    record_key: str | None = None
    other_key: str | None = None
    rule: str | None = None
    review_id: str | None = None
    effects: list[Effect] = field(default_factory=list)
    batches: list[str] = field(default_factory=list)
    """The batches that it applies to, besides its own."""
    since: str | None = None
    """It also applies to every batch that arrived at or after this time."""
    scope: str | None = None
    """The only variant that it applies to."""
    behind: list[str] = field(default_factory=list)
    """For `release`: the later batches that were published by then, whose rows the released one cannot displace."""
    files: dict[str, str] = field(default_factory=dict)
    """The hash of each table's file: for `accept`, what was accepted, and for `keep`, where the copy that stays is."""
    losses: list[str] | None = None
    """For `accept`: the topics of the losses that the person was shown. None accepts any."""
    people: list[str] = field(default_factory=list)
    """Whom it is about, as the person who decided saw them."""
    spares: list[str] = field(default_factory=list)
    """Batches that `since` does not reach: they were added to the snapshot before the decision, and hold other rows."""
    handed_in_by: str | None = None
    workbook_row: str | None = None
    """For a correction in a returned workbook, which is made in its sender's name: that row's reference."""
    reverses: str | None = None
    file: str | None = None
    sheet: str | None = None
    marks: list[Mark] = field(default_factory=list)
    key_check: str = ""
    """For `erase`: what stays out, and a hash that only the right key gives."""
    id: str = field(default_factory=new_id)
    when: str = field(default_factory=now)

    @property
    def entry(self) -> tuple[str, str, str | None, int | None]:
        """Tells it from the others with its id."""
        return self.id, self.batch, self.table, self.row


StoredDecision: Any = Decision | list[Decision]


class DecisionRow(TypedDict):
    """A row of `audit.decisions`."""

    decision_id: str
    source: str
    kind: Kind
    batch: str
    table_name: str | None
    row_number: int | None
    record_key: str | None
    other_key: str | None
    rule: str | None
    review_id: str | None
    who: str
    decided_at: str
    why: str | None
    reverses: str | None
    reversed_by: str | None
    handed_in_by: str | None
    people: list[str]
    file: str | None
    sheet: str | None


class Decisions:
    """A source's decisions, oldest first, and which of them are in force."""

    def __init__(self, history: Iterable[Decision] = ()) -> None:
        self.history = list(history)
        self.reversed_by: dict[str, str] = {}
        for decision in reversed(self.history):
            if decision.reverses and decision.id not in self.reversed_by:
                self.reversed_by[decision.reverses] = decision.id
        self.in_force = [d for d in self.history if d.id not in self.reversed_by and d.kind not in ("reverse", "lost")]
        self.erasures = [d for d in self.in_force if d.kind == "erase"]
        self._undone = {d.batch: d for d in self.in_force if d.kind == "undo"}

    def undoing(self, batch: str) -> Decision | None:
        return self._undone.get(batch)

    def accepting(self, batch: str, files: Mapping[str, FileRef], hold: Problem | None = None) -> Decision | None:
        """Accepting a batch does not cover a loss that nobody was told of."""
        wanted = ("accept", batch, hashes_of(files))
        found = (decision for decision in self.in_force if (decision.kind, decision.batch, decision.files) == wanted)
        if hold and hold.code in LOSSES:
            found = (decision for decision in found if decision.losses is None or hold.topic in decision.losses)
        return next(found, None)

    def unrecorded(self, drafted: Sequence[Decision]) -> list[Decision]:
        """Leaves out what the same command recorded just before, in case it was killed and is run again."""

        def substance(decision: Decision) -> str:
            return repr(replace(decision, id="", who="", why="", when="", since=None, behind=[], spares=[], people=[]))

        last = self.history[-len(drafted) :]
        recorded = {substance(decision) for decision in last if decision.id not in self.reversed_by}
        return [decision for decision in drafted if substance(decision) not in recorded]


def ids_of(decisions: Iterable[Decision]) -> list[str]:
    return list(dict.fromkeys(decision.id for decision in decisions))


def hashes_of(files: Mapping[str, FileRef]) -> dict[str, str]:
    return {table: file["sha256"] for table, file in files.items()}


def decisions_folder(home: Home, source: str) -> Path:
    return home.root / "decisions" / source


def copies_folder(home: Home, source: str) -> Path:
    """A second copy of each decision, by which a lost one is noticed and restored."""
    return home.lake / source / "decisions"


def decision_files(folder: Path) -> list[Path]:
    return sorted(folder.glob("[0-9]*.json"))


def read_decisions(home: Home, source: str) -> Decisions:
    return Decisions(each for path in decision_files(decisions_folder(home, source)) for each in _entries_in(path))


def _entries_in(path: Path) -> list[Decision]:
    stored: Decision | list[Decision] = read_record(path, StoredDecision)
    return stored if isinstance(stored, list) else [stored]


def _write(path: Path, entries: Sequence[Decision]) -> None:
    write_json(path, list(entries) if entries[1:] else entries[0])


def record_decisions(home: Home, source: str, decisions: Sequence[Decision], first: int | None = None) -> None:
    """The caller holds the source's lock. Files are numbered, since clocks can go backwards."""
    folder = decisions_folder(home, source)
    first = first or 1 + max(map(number_of, decision_files(folder)), default=0)
    for number, (id, entries) in enumerate(groupby(decisions, lambda decision: decision.id), first):
        _write(folder / f"{number:07}-{id}.json", list(entries))
    copy_decisions(home, source)


def rewrite_decisions(home: Home, source: str, decisions: Sequence[Decision]) -> None:
    """Overwrites stored decisions with these versions. Only an erasure may do that."""
    new = {decision.entry: decision for decision in decisions}
    for id in {decision.id for decision in decisions}:
        paths = [*decisions_folder(home, source).glob(pattern := f"[0-9]*-{id}.json")]
        entries = [new.get(old.entry, old) for path in paths for old in _entries_in(path)]
        for path in (*paths, *copies_folder(home, source).glob(pattern)) if entries else ():
            _write(path, entries)


def number_of(path: Path) -> int:
    return int(path.name.partition("-")[0])


def copy_decisions(home: Home, source: str) -> None:
    copied = {path.name for path in decision_files(copies_folder(home, source))}
    for path in decision_files(decisions_folder(home, source)):
        if path.name not in copied:
            _write(copies_folder(home, source) / path.name, _entries_in(path))


def decision_rows(home: Home) -> list[DecisionRow]:
    rows: list[DecisionRow] = []
    for source in home.stored_sources():
        decisions = read_decisions(home, source)
        rows += [
            DecisionRow(
                decision_id=d.id,
                source=d.source,
                kind=d.kind,
                batch=d.batch,
                table_name=d.table,
                row_number=d.row and number_of_row(d.row),
                file=d.file,
                sheet=d.sheet,
                record_key=d.record_key,
                other_key=d.other_key,
                rule=d.rule,
                review_id=d.review_id,
                who=d.who,
                decided_at=d.when,
                why=d.why or None,
                reverses=d.reverses,
                handed_in_by=d.handed_in_by,
                people=d.people,
                reversed_by=decisions.reversed_by.get(d.id),
            )
            for d in decisions.history
        ]
    return sorted(rows, key=lambda row: row["decided_at"])


def by_decision(rows: Iterable[DecisionRow]) -> list[list[DecisionRow]]:
    """The rows of each decision, the oldest decision first."""
    found: dict[str, list[DecisionRow]] = {}
    for row in rows:
        found.setdefault(row["decision_id"], []).append(row)
    return list(found.values())


def verdict_rows(home: Home) -> list[Mapping[str, object]]:
    """Returns the rows of `audit.verdicts`."""
    in_force = (row for row in decision_rows(home) if row["kind"] in VERDICTS and not row["reversed_by"])
    return [{**row, "verdict": row["kind"]} for row in in_force]
