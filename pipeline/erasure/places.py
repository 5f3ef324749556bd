"""Every place, besides the steps, where something of a person can be, and how it is cleared.

Whatever a new feature writes into the home needs an entry here. Each can be done again after a kill.
"""

import json
import shutil
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from pipeline.batches.kinds import kind_of
from pipeline.engine.privacy.traits import Traits
from pipeline.erasure.plan import Share
from pipeline.errors import HealthpipeError
from pipeline.fetching.erased import discard_erased
from pipeline.model.declaration.source import Source
from pipeline.model.facts.files import parts_of
from pipeline.model.privacy.masking import MASK
from pipeline.model.privacy.rewording import renamed, replacing_words, reworded
from pipeline.model.settings.resolving import resolve
from pipeline.report import write_reports
from pipeline.sinks import feed
from pipeline.sqltext import name
from pipeline.store.deciding.decisions import decisions_folder, rewrite_decisions
from pipeline.store.deciding.erasures import folded
from pipeline.store.disk.files import TEMPORARY, replacing, write_json
from pipeline.store.disk.home import Home
from pipeline.store.disk.scratch import clear_scratch_folders
from pipeline.store.exchanges.fetches import fetched_deliveries
from pipeline.store.exchanges.sinks import exports_of, forget_fed
from pipeline.store.exchanges.workbooks import ShownRow, all_issued, reissue
from pipeline.store.lake.batches import Batch, finished_steps, has_raw_tables, list_batches
from pipeline.store.lake.published import editions_by_batch, read_shown, unused_steps
from pipeline.store.tables.stack import compacted_folder
from pipeline.store.views import warehouse

SECONDS_FOR_DAGSTER = 30
SECONDS_OF_THE_LONGEST_RUN = 6 * 3600
_MASKED = ("logs", "report.html", "ledger.json", "before_after.svg")


@dataclass
class Sweep:
    """Clears the person from everything but the tables of one source, which are made anew already.

    The caller holds its locks.
    """

    home: Home
    source: Source
    share: Share
    out_of_reach: list[str] = field(default_factory=list)

    @cached_property
    def reword(self) -> Callable[[str], str]:
        return self.share.rewording()

    @property
    def lake(self) -> Path:
        return self.home.lake / self.source.name

    @property
    def batches(self) -> list[Batch]:
        return list_batches(self.home, self.source.name)

    def held_them(self, batch: Batch) -> bool:
        return any(each["batch"] == batch.name for each in self.share.rows)


def _earlier_steps(sweep: Sweep) -> None:
    """Removes the steps of earlier runs, and drills, which can be run again."""
    editions = editions_by_batch(sweep.home, sweep.source.name)
    for batch in sweep.batches:
        root, edition = sweep.home.batch_folder(batch.source, batch.name), editions.get(batch.name)
        if not kind_of(sweep.source, batch).is_real:
            _remove([sweep.home.reports(batch.source, batch.name), root / "steps", root])
        _remove(unused_steps(sweep.home, batch, edition))
        _remove(root.glob("steps/*/*.parquet") if edition and edition.pruned and batch.pruned else ())


def _leftovers(sweep: Sweep) -> None:
    """What a kill or a repair left, and copies that only save time."""
    for folder in (sweep.lake, decisions_folder(sweep.home, sweep.source.name)):
        _remove([*folder.rglob(f"{TEMPORARY}*"), *folder.rglob("*.damaged")])
    spills = sweep.home.lake.glob(f"{TEMPORARY}*-spill")  # A newer one may be another source's, and in use.
    _remove(each for each in spills if time.time() - each.stat().st_mtime > SECONDS_OF_THE_LONGEST_RUN)
    clear_scratch_folders(sweep.home)
    _remove([compacted_folder(sweep.home, sweep.source.name)])


def _changes(sweep: Sweep) -> None:
    theirs = [f"{table}/{key}" for table, keys in sweep.share.keys.items() for key in keys]
    is_a_derived_row_of_theirs = _recogniser_of_derived_rows(sweep)
    without_ids = replacing_words(sweep.share.words)
    for path in sorted(sweep.lake.glob("changes/[0-9]*.parquet")):
        with suppress(pa.ArrowInvalid):  # `verify` says that it is damaged.
            new = old = pq.ParquetFile(path).read()
            named = pc.binary_join_element_wise(old["table_name"], old["record_key"], "/")
            derived = (each for each in pc.unique(named).drop_null().to_pylist() if is_a_derived_row_of_theirs(each))
            keys = pc.if_else(pc.is_in(named, pa.array([*theirs, *derived], pa.string())), None, old["record_key"])
            for column, cells in {"record_key": keys, "file": old["file"], "sheet": old["sheet"]}.items():
                texts = pc.unique(cells).drop_null()
                changed = pa.array(
                    map(without_ids if column == "record_key" else sweep.reword, texts.to_pylist()), pa.string()
                )
                new = new.set_column(new.column_names.index(column), column, changed.take(pc.index_in(cells, texts)))
            if not new.equals(old):
                with replacing(path) as draft:
                    pq.write_table(new, draft)


def _recogniser_of_derived_rows(sweep: Sweep) -> Callable[[str], bool]:
    """Returns a test of whether a derived row, as `table/key`, is the person's.

    Only an id or an identifying column counts, so that a rate of ward 1 keeps its key.
    """
    source, values, personal = sweep.source, set(sweep.share.values), {}
    traits, tables = Traits(source), source.people.tables
    things = {source.people.spaces.of(t, c) for t in tables if not source.people.reached_from(t) for c in t.key}
    for table, key in ((f"{derived.layer}.{derived.name}", derived.key) for derived in source.derived):
        own = [traits.of(table)[column] for column in key]
        personal[table] = [each.identifying or each.space not in ("", *things) for each in own]

    def is_theirs(named: str) -> bool:
        table, _, key = named.partition("/")
        parts = folded(key).split("|")
        counts = personal[table] if len(personal.get(table, ())) == len(parts) else [True] * len(parts)
        return "." in table and any(part in values for part, does in zip(parts, counts, strict=True) if does)

    return is_theirs


def _decisions(sweep: Sweep) -> None:
    rewrite_decisions(sweep.home, sweep.source.name, sweep.share.decisions)


def _workbooks(sweep: Sweep) -> None:
    cleared = set(sweep.share.cleared)

    def without_their_id(row: ShownRow) -> ShownRow:
        return replace(
            row, delivered={c: text for c, text in row.delivered.items() if (c, folded(text)) not in cleared}
        )

    for stamp, issued in all_issued(sweep.home, sweep.source.name).items():
        rows = list(map(without_their_id, issued.rows))
        for at in sweep.share.workbook_rows.get(stamp, ()):  # Each keeps its place, by which a returned row is known.
            rows[at] = replace(rows[at], delivered={}, amended={})
        if rows != issued.rows:
            reissue(sweep.home, stamp, replace(issued, rows=rows))


def _records(sweep: Sweep) -> None:
    """Any of them may name a file, and the samples of a pruned batch may show an id."""
    without_ids = replacing_words(sweep.share.words)
    for path in (*sweep.lake.rglob("*.json"), *decisions_folder(sweep.home, sweep.source.name).glob("*.json")):
        with suppress(ValueError):
            old = json.loads(path.read_bytes())
            if (new := reworded(renamed(old, sweep.share.renames), without_ids)) != old:
                write_json(path, new)


def _files_of_the_source(sweep: Sweep) -> None:
    if sweep.source.forget:
        sweep.source.forget(sweep.home.root)


def _uploads(sweep: Sweep) -> None:
    """A file stays only if all of it was read, and the person was not in it. Its raw tables stand in for it."""

    def is_clear(batch: Batch) -> bool:
        read = [step.file for step in finished_steps(sweep.home, batch).values() if step.kind == "read"]
        is_whole = not any(file.get("other_sheets") or any("problem" in p for p in parts_of(file)) for file in read)
        is_untouched = not sweep.held_them(batch) and not sweep.share.cells
        return is_untouched and is_whole and has_raw_tables(sweep.home, batch) and not batch.pruned

    folder = sweep.home.root / "uploads" / sweep.source.name
    paths = [sweep.home.root / batch.path for batch in sweep.batches if is_clear(batch)]
    _remove(each for each in folder.glob("[!.]*") if not any(path.is_relative_to(each) for path in paths))


def _receipts(sweep: Sweep) -> None:
    """Clears the person from other people's receipts, which may list them as a record that looked alike."""
    for path in (sweep.home.root / "erasures").glob("*.json"):
        receipt = json.loads(path.read_bytes())
        listed = receipt.get("look_alikes", []) if receipt["source"] == sweep.source.name else []
        if set(listed) & set(sweep.share.labels):
            write_json(path, receipt | {"look_alikes": [id for id in listed if id not in sweep.share.labels]})


def _warehouse(sweep: Sweep) -> None:
    warehouse.rebuild(sweep.home)


def _reports(sweep: Sweep) -> None:
    home, source = sweep.home, sweep.source
    _remove(path for path in (home.root / "reports" / source.name).glob("*/*") if path.name not in _MASKED)
    for path in (home.root / "reports" / source.name).rglob("*"):
        _reword_file(path, sweep.reword)
    write_reports(home, source, [batch.name for batch in sweep.batches if batch.steps and not batch.pruned])


def _exports(sweep: Sweep) -> None:
    """Deletes the exports in the home's own folder, feeds each sink again, and lists what is left."""
    home, source, fed = sweep.home, sweep.source, set()
    for record, left in exports_of(home, source.name).items():
        if Path(left.place).is_relative_to(home.root / "exports") and Path(left.place) != home.root / "exports":
            _remove([Path(left.place), record])
    _remove([home.root / "exports" / source.name])
    settings = resolve(source, home.settings(), {})
    for sink in settings.sinks:
        forget_fed(home, source.name, sink)
        try:
            if not read_shown(home, source.name):
                raise HealthpipeError("nothing is published to give it.")
            exported = feed(home, source, settings, sink)
            fed |= set() if exported.is_refused else {exported.place}
        except HealthpipeError as error:
            sweep.out_of_reach.append(f"The sink '{sink}', until it is fed again: {error}")
    for left in (left for left in exports_of(home, source.name).values() if left.place not in fed):
        kind = "de-identified export" if left.is_deidentified else "export"
        sweep.out_of_reach.append(f"The {kind} of {left.at[:10]} to {left.place}.")


def _dagster(sweep: Sweep) -> None:
    """Clears Dagster's events. They are masked, but may show an id that the source calls safe."""
    folder = sweep.home.dagster_folder()
    for path in sorted(folder.rglob("*")) if sweep.share.words or sweep.share.renames else ():
        try:
            if path.name.endswith(".db"):
                _reword_database(path, sweep)
            elif path.suffix in (".out", ".err", ".log"):
                _reword_file(path, sweep.reword)
        except sqlite3.Error:
            sweep.out_of_reach.append(f"{path}, which is in use; stop `healthpipe ui` and delete {folder}.")


def _deliveries(sweep: Sweep) -> None:
    """Deletes the deliveries that were fetched, and lists those that people delivered."""
    for path in discard_erased(sweep.home, sweep.source, holds_the_locks=True):
        sweep.out_of_reach.append(f"The fetched delivery at {path}, until its batch has been read or undone.")
    fetched = fetched_deliveries(sweep.home, sweep.source.name)
    for batch in filter(sweep.held_them, sweep.batches):
        if (path := sweep.home.root / batch.path) in fetched:
            continue
        if not path.is_relative_to(sweep.home.lake) and not path.is_relative_to(sweep.home.root / "uploads"):
            is_renamed = path.name.startswith("erased-") or MASK in path.name
            where = f"which is named after them, in {path.parent}" if is_renamed else f"at {path}"
            sweep.out_of_reach.append(f"The delivery of {batch.source} batch {batch.name}, {where}.")


IN_THE_LAKE = (_decisions, _workbooks, _changes, _records, _earlier_steps, _leftovers, _files_of_the_source)
OUTSIDE: dict[str, Callable[[Sweep], None]] = {
    "uploads": _uploads,
    "erasures": _receipts,
    "warehouse.duckdb": _warehouse,
    "reports": _reports,
    "exports": _exports,
    "dagster": _dagster,
    "inbox": _deliveries,
}
"""By the name that each has in the home."""
HOLD_NO_DELIVERED_VALUE = ("healthpipe.toml", "sources", "programmes", "signals", "keys", "accounts")


def unknown_in(home: Home) -> Iterator[Path]:
    known = {"lake", "decisions", *OUTSIDE, *HOLD_NO_DELIVERED_VALUE}
    return (path for path in sorted(home.root.glob("[!.]*")) if path.name not in known)


def _remove(paths: Iterable[Path]) -> None:
    for path in list(paths):
        shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink(missing_ok=True)


def _reword_file(path: Path, reword: Callable[[str], str]) -> None:
    if path.is_file() and (new := reword(old := path.read_text("utf-8", "surrogateescape"))) != old:
        with replacing(path) as draft:
            draft.write_text(new, "utf-8", "surrogateescape")


def _reword_database(path: Path, sweep: Sweep) -> None:
    sought = [*sweep.share.words, *(old for old, new in sweep.share.renames.items() if old != new)]
    with closing(sqlite3.connect(path, SECONDS_FOR_DAGSTER, isolation_level=None)) as db:
        db.create_function("reword", 1, sweep.reword, deterministic=True)
        listed = "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c WHERE t.type = 'table'"
        for table, column in (map(name, each) for each in db.execute(listed).fetchall()):
            has = " OR ".join(f"instr(lower({column}), lower(?))" for _ in sought)
            change = f"UPDATE {table} SET {column} = reword({column}) WHERE typeof({column}) = 'text' AND ({has})"
            db.execute(change, sought)
        # Free pages and the write-ahead log keep old text.
        db.execute("VACUUM")
        if db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
            raise sqlite3.OperationalError
