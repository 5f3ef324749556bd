"""What readers see. One file per source lists its published batches; replacing that file publishes."""

from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, fields, replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from pipeline.errors import Damaged, Remedy
from pipeline.hashing import digest
from pipeline.model.columns.periods import REPORT
from pipeline.model.declaration.feedback import EXCLUSIONS
from pipeline.model.declaration.modes import MODES, LoadMode
from pipeline.model.facts.files import FileRef
from pipeline.model.facts.problems import Problem
from pipeline.model.facts.steps import LedgerLine, PartLine
from pipeline.store.disk.files import write_json
from pipeline.store.disk.home import Home
from pipeline.store.disk.records import read_record
from pipeline.store.lake.steps import Manifest, Steps, read_manifest, step_folder, table_file

if TYPE_CHECKING:
    from pipeline.store.lake.batches import Batch

Terms = dict[str, bool | int | float | str | list[str] | dict[str, str] | None]
"""A batch's terms are the settings that decide how rows are judged, as they were for one run."""
OF_ALL_BATCHES = ("derived", "failing")
"""Roles of the tables that already cover the batches before their own."""


class Followed(NamedTuple):
    source: str
    batch: str


class PublishedTable(NamedTuple):
    role: str
    path: str
    """Relative to the home."""


@dataclass(frozen=True)
class Replacement:
    """Names a quarantined row of an earlier batch, and the mended row that took its place."""

    table: str
    batch: str
    file: str
    """The old row is in the file with this hash."""
    row: int
    by_batch: str
    by_row: int
    same_value: bool
    """The mended row has a unique value of the old one's."""


@dataclass(frozen=True)
class Merging:
    """Says how a table's versions are told apart, so that they can be read without the declaration."""

    table: str
    kept: str
    """`layer.table`"""
    by: list[str]
    version: str | None
    content: list[str]
    """Two versions can differ in these columns."""
    typed: str | None = None
    checkpoints: list[str] = field(default_factory=list)
    """These name the table of typed rows, kept or not, if there is one; and that with the table of their text."""
    key: list[str] | None = None
    """These columns name a record. With None, the history has only whole groups."""
    version_is_a_time: bool = field(default=False, compare=False)

    @property
    def is_by_period(self) -> bool:
        return tuple(self.by) == REPORT

    @property
    def within(self) -> list[str]:
        """Returns the columns that tell apart the records of a group which is replaced as a whole."""
        return [column for column in self.key or () if column not in self.by]

    @property
    def record(self) -> list[str]:
        return [*self.by, *self.within]


@dataclass(frozen=True)
class FindingRules:
    """What the declaration says of a table's findings, so that the open ones can be told without it."""

    urgent: list[str] = field(default_factory=list)
    """A rule's id, followed by the part if only some of its parts are urgent."""
    parents: dict[str, str] = field(default_factory=dict)
    """By rule, the table whose removed rows can make it fire."""
    leave_out: str = EXCLUSIONS
    leave_out_reads: list[str] = field(default_factory=list)
    """SQL for the findings that ask nothing of anybody, and each `layer.table` that it reads."""
    period_type: str | None = None


@dataclass(kw_only=True)
class Provenance:
    """Says what a batch's tables are made from.

    `Batch` has this of its latest run, and `Edition` of a published one.
    """

    path: str = ""
    as_of: str = ""
    arrived: str = ""
    mode: str = "snapshot"
    scope: str = ""
    """The scope names the source's variant, such as a programme."""
    overrides: dict[str, str] = field(default_factory=dict)
    terms: Terms = field(default_factory=dict)
    generation: int = 0
    """Part of every fingerprint; `--force` raises it."""
    files: dict[str, FileRef] = field(default_factory=dict)
    """Each table has its file's name and hash here, which identify the delivery once that is gone."""
    made_from: list[str] = field(default_factory=list)
    """The batch was given the rows of these batches of another source."""
    foreign: dict[str, str] = field(default_factory=dict)
    """Each table of another source has a hash here, as the batch's rules, derived tables and checks read it."""
    steps: dict[str, str] = field(default_factory=dict)
    """Each step has its fingerprint here."""
    pruned: bool = False
    """Its tables are deleted, and only its manifests remain."""

    @property
    def load_mode(self) -> LoadMode:
        return MODES[self.mode]

    @property
    def followed(self) -> Followed | None:
        """A batch that is made from another source's has that batch's folder as its path."""
        match self.path.split("/"):
            case ["lake", source, "batches", batch]:
                return Followed(source, batch)
        return None

    def provenance(self, **but: object) -> dict[str, Any]:
        return {each.name: copy(getattr(self, each.name)) for each in fields(Provenance)} | but


@dataclass
class Edition(Provenance):
    """Lists one batch's tables, as one run made them. It is never changed in place."""

    batch: str
    tables: dict[str, PublishedTable]
    """Each table is listed as `layer.table`."""
    ledger: list[LedgerLine]
    hashes: dict[str, str]
    kept_rows: dict[str, str] = field(default_factory=dict)
    """Each table has a checksum of its kept rows' numbers here."""
    shape: str = ""
    """This is a hash of the columns and keys that were declared."""
    rules: dict[str, str] = field(default_factory=dict)
    """Each kind of step has a hash of the declaration and the settings here."""
    history: str = ""
    sequel: str = ""
    decisions: list[str] = field(default_factory=list)
    """The batch was judged with these decisions, and against earlier and later batches with these hashes."""
    against: dict[str, str] = field(default_factory=dict)
    """Each judging step was made against earlier batches with this hash. What it read of them has not changed."""
    derived_behind: bool = False
    """An earlier batch has changed since its derived tables were made. Readers have only the last batch's."""
    replaces: list[Replacement] = field(default_factory=list)
    accepted_despite: list[Problem] = field(default_factory=list)
    tolerated: list[Problem] = field(default_factory=list)
    """These problems would hold the batch, had it not been published already when it was judged again."""
    displaced: "Edition | None" = None
    """Readers had this edition before the present one was accepted, and get it back if that is reversed."""
    renewed: bool = False
    """New content was delivered in its place, so it is newer than its place in the list says."""
    withdrawn: bool = False
    """It is undone or held again, and keeps its place in case that is reversed."""
    merged: list[Merging] = field(default_factory=list)
    finding_rules: dict[str, FindingRules] = field(default_factory=dict)
    contents: dict[str, tuple[int, str]] = field(default_factory=dict)
    """Each table has its number of rows and a hash of its columns here, which spare a reader opening each file."""
    revision: int = 0
    """The last edition of a source counts here how many times its published batches have changed."""

    @property
    def name(self) -> str:
        return self.batch

    @property
    def is_whole(self) -> bool:
        """Says whether it stands for everything, so that readers need no batch before it."""
        return not MODES[self.mode].cumulative

    def hashes_behind(self, table: str) -> dict[str, str] | str | None:
        """Returns the hashes with which readers' view of a `layer.table` changes.

        A merged one is read from several files.
        """
        return self.hashes if self.merged else self.hashes.get(table)

    def kept(self, table: str) -> int:
        return sum(line["kept"] for line in self.ledger if line["table"] == table)

    def parts_of(self, table: str) -> list[PartLine]:
        return next((line["parts"] for line in self.ledger if line["table"] == table and table in self.files), [])

    def folder_of(self, home: Home, step: str) -> Path | None:
        name = f"{step}@{self.steps.get(step)}"
        return next(
            (home.root / folder for t in self.tables.values() if (folder := Path(t.path).parent).name == name), None
        )

    def stored_steps(self, home: Home) -> Steps:
        folders = dict.fromkeys((home.root / table.path).parent for table in self.tables.values())
        return {folder: manifest for folder in folders if (manifest := read_manifest(folder))}

    def manifest_of(self, home: Home, step: str) -> Manifest | None:
        return read_manifest(folder) if (folder := self.folder_of(home, step)) else None

    def file_of(self, home: Home, table: str, role: str) -> Path | None:
        """Returns a declared table's raw, kept or other file, whatever its layer was called then."""
        folder = self.folder_of(home, f"{'read' if role == 'raw' else 'judge'}.{table}")
        paths = (home.root / each.path for each in self.tables.values() if each.role == role)
        return next((path for path in paths if path.parent == folder), None)

    def kept_name(self, table: str) -> str | None:
        """Returns a declared table's `layer.table`, whatever its layer was called then."""
        step = f"/judge.{table}@"
        return next((name for name, each in self.tables.items() if each.role == "kept" and step in each.path), None)

    def is_the_run_of(self, record: "Batch") -> bool:
        return (self.steps, self.as_of) == (record.steps, record.as_of) and not record.holds

    def as_batch(self, record: "Batch") -> "Batch":
        """Returns the batch as readers have it, whatever a later run of it did."""
        return replace(record, **self.provenance(path=record.path))


def edition_of(home: Home, batch: "Batch", steps: Steps) -> Edition:
    judged = [manifest.judged for manifest in steps.values() if manifest.kind == "judge"]
    return Edition(
        **batch.provenance(steps={manifest.step: manifest.fingerprint for manifest in steps.values()}, pruned=False),
        batch=batch.name,
        tables={
            name: PublishedTable(table.role, home.portable(table_file(folder, name)))
            for folder, manifest in steps.items()
            for name, table in manifest.tables.items()
        },
        ledger=[facts["ledger"] for facts in judged],
        kept_rows={facts["ledger"]["table"]: facts.get("kept_rows", "") for facts in judged},
        contents=contents_of(steps.values()),
        hashes={name: table.sha256 for manifest in steps.values() for name, table in manifest.tables.items()},
    )


def contents_of(steps: Iterable[Manifest]) -> dict[str, tuple[int, str]]:
    return {name: (table.rows, digest(table.columns)[:6]) for step in steps for name, table in step.tables.items()}


def published_file(home: Home, source: str) -> Path:
    return home.lake / source / "published.json"


def backup_file(home: Home, source: str) -> Path:
    """Returns the copy of `published.json` from which `verify --repair` restores it. Nothing else reads it."""
    return home.lake / source / "published.backup.json"


def begin_list(home: Home, source: str) -> None:
    """An empty list comes before the first record of changes, so that a lost one is not taken for an empty one."""
    if not (path := published_file(home, source)).exists():
        write_json(path, [])


def is_list_lost(home: Home, source: str) -> bool:
    return changes_file(home, source, 1).parent.exists() and not published_file(home, source).exists()


def read_editions(home: Home, source: str) -> list[Edition]:
    """Returns a source's editions, in the order in which their batches were first published."""
    return list(editions_by_batch(home, source).values())


def editions_by_batch(home: Home, source: str) -> Mapping[str, Edition]:
    if (path := published_file(home, source)).exists():
        return _editions_in(path, (stat := path.stat()).st_ino, stat.st_ctime_ns, stat.st_size)
    if is_list_lost(home, source):
        raise Damaged(f"{path} is missing", Remedy("verify"))
    return {}


@lru_cache(8)
def _editions_in(path: Path, *stamp: int) -> dict[str, Edition]:
    """A run reads the list many times, and after a year of nights it is long."""
    return {edition.batch: edition for edition in read_record(path, list[Edition])}


def read_published(home: Home, source: str) -> list[Edition]:
    return [edition for edition in read_editions(home, source) if not edition.withdrawn]


def read_shown(home: Home, source: str) -> list[Edition]:
    return shown(read_editions(home, source))


def write_published(home: Home, source: str, editions: list[Edition]) -> None:
    write_json(backup_file(home, source), editions)  # First, so that no kill leaves it behind.
    write_json(published_file(home, source), editions)


def shown(editions: Sequence[Edition]) -> list[Edition]:
    """Returns what readers see: in each scope, the newest snapshot and the batches added since it was published."""
    editions = [edition for edition in editions if not (edition.pruned or edition.withdrawn)]
    snapshots = sorted((e.as_of, e.arrived, at, e.scope) for at, e in enumerate(editions) if e.is_whole)
    base = {scope: at for _, _, at, scope in snapshots}

    def is_shown(at: int, edition: Edition) -> bool:
        if edition.scope not in base or edition.is_whole:
            return at == base.get(edition.scope, at)
        under = editions[base[edition.scope]]
        is_outdated = under.renewed and (edition.as_of, edition.arrived) < (under.as_of, under.arrived)
        return at > base[edition.scope] and not is_outdated

    return [edition for at, edition in enumerate(editions) if is_shown(at, edition)]


def place_of(editions: Sequence[Edition], batch: str, arrived: str, mode: str) -> int:
    """A batch that has been published keeps its place."""
    place = next((at for at, edition in enumerate(editions) if edition.batch == batch), None)
    return MODES[mode].place_among(editions, arrived) if place is None else place


def earlier_than(editions: Sequence[Edition], place: int, scope: str) -> list[Edition]:
    """Returns what the batch in that place is added to."""
    return shown([edition for edition in editions[:place] if edition.scope == scope])


def table_files(home: Home, editions: Sequence[Edition]) -> dict[str, list[Path]]:
    """Returns the files behind each `layer.table`. A derived table already covers the batches before its own."""
    files: dict[str, dict[str, list[Path]]] = {}
    for edition in editions:
        for name, (role, path) in edition.tables.items():
            in_scope = files.setdefault(name, {}).setdefault(edition.scope, [])
            if role in OF_ALL_BATCHES:
                in_scope.clear()
            in_scope.append(home.root / path)
    return {name: [path for paths in scopes.values() for path in paths] for name, scopes in files.items()}


def runs_in_use(batch: "Batch", edition: Edition | None) -> list[dict[str, str]]:
    """Returns the steps of its latest run, of what readers have, and of what they would get back."""
    return [each.steps for each in (batch, edition, edition and edition.displaced) if each]


def unused_steps(home: Home, batch: "Batch", edition: Edition | None) -> list[Path]:
    root = home.batch_folder(batch.source, batch.name)
    used = {step_folder(root, *step) for steps in runs_in_use(batch, edition) for step in steps.items()}
    return [folder for folder in root.glob("steps/*") if folder not in used]


def is_damaged(home: Home, edition: Edition) -> bool:
    """A quick look, by the files' sizes. `verify` reads them."""
    steps = edition.stored_steps(home)
    files = ((table_file(folder, name), table) for folder, step in steps.items() for name, table in step.tables.items())
    return len(steps) < len(edition.steps) or any(not p.exists() or p.stat().st_size != t.bytes for p, t in files)


def revision_of(editions: Iterable[Edition]) -> int:
    return max((edition.revision for edition in editions), default=0)


def changes_file(home: Home, source: str, revision: int) -> Path:
    """Returns the rows that entered, left or changed in that revision. It counts once the revision is published."""
    return home.lake / source / "changes" / f"{revision:07}.parquet"
