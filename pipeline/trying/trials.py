"""What a rule or a changed setting would do to what readers see. Nothing is changed."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NotRequired, TypedDict

import duckdb
from sqlglot.errors import SqlglotError

from pipeline.batches.arrival.meaning import decide_mode
from pipeline.batches.building.origins import Stored
from pipeline.batches.building.terms import READING, Keep
from pipeline.batches.history.timeline import Timeline
from pipeline.batches.publishing.proposals import BuiltBatch, Proposal, carry_out, judged_anew, trial
from pipeline.batches.publishing.publication import Publication
from pipeline.batches.view import BatchView, viewing
from pipeline.engine.database import one_row, without_values
from pipeline.engine.privacy.masker import Masker
from pipeline.engine.sql_structure import conjuncts_of
from pipeline.engine.steps.build import Runtime
from pipeline.errors import UsageError
from pipeline.model.declaration.source import Source
from pipeline.model.declaration.tables import Table
from pipeline.model.rules.declared import REMOVING, RowRule
from pipeline.model.settings.resolving import configure
from pipeline.sources import find_source
from pipeline.sqltext import fill, name, parameters_in, parquet, with_column, words_in
from pipeline.store.disk.home import Home
from pipeline.store.lake.batches import Batch, batch_of, require_batch
from pipeline.store.lake.published import read_shown
from pipeline.store.tables.sql import union_of
from pipeline.store.tables.stack import Stack
from pipeline.trying.histogram import Hits, hits_of


class DerivedChange(TypedDict):
    table: str
    rows_before: int
    rows_after: int
    new_or_changed: int


class Trial(TypedDict):
    source: str
    batches: list[str]
    tables: list[Hits]
    derived: list[DerivedChange]
    holds: NotRequired[list[str]]


def try_rule(
    home: Home,
    source_name: str,
    table_name: str | None,
    condition: str | None,
    overrides: Mapping[str, str],
    batch_name: str | None = None,
    *,
    identifying: bool = False,
) -> Trial:
    source = find_source(home, source_name)
    if not condition and not overrides:
        raise UsageError("Give a table and a condition, a changed setting with --set, or the source alone.")
    batches = _batches(home, source, batch_name, source.scope(overrides))
    with viewing(home, source, batches[-1]) as newest:
        views = [newest.beside(batch) for batch in batches]
        tables = [newest.source.table(table_name)] if table_name else newest.source.tables
        settings = configure(source, home.root, home.settings(), batches[-1].overrides | dict(overrides))[1]
        parameters = newest.parameters | settings.parameters
        result = Trial(source=source.name, batches=[batch.name for batch in batches], tables=[], derived=[])
        if condition:
            if unknown := min(parameters_in(condition) - parameters.keys(), default=None):
                raise UsageError(f"The condition reads ${unknown}, which is no parameter of {source.name}.")
            result["tables"] = [_with_condition(views, tables[0], fill(condition, parameters), identifying)]
            return result
        changed = {key for key, value in parameters.items() if value != newest.parameters[key]}
        with trial(home) as runtime:
            after, result["holds"] = _with_overrides(runtime, source, batches, overrides, is_one_batch=bool(batch_name))
            effects = [_with_setting(views, after, table, changed, parameters, identifying) for table in tables]
            result["tables"] = [e for e in effects if table_name or e["hits"] or e["gained"] or e["changed"]]
            result["derived"] = list(_derived_changes(newest, after))
            return result


def _batches(home: Home, source: Source, batch_name: str | None, scope: str) -> list[Batch]:
    if batch_name:
        return [require_batch(home, source.name, batch_name)]
    editions = [e for e in read_shown(home, source.name) if scope in ("", e.scope)]
    if not editions:
        raise UsageError(
            f"Nothing of source '{source.name}' is published; run a delivery, or name a batch with --batch."
        )
    return [batch_of(home, source.name, e) for e in editions if e.scope == editions[-1].scope]


def _kept_rows(views: list[BatchView], table: Table, condition: str) -> str:
    """Returns SQL for the kept rows, with any delivered text or unpublished column that the condition reads."""
    hidden = {column.name for column in table.columns if not column.publish}
    extra = sorted(word for word in words_in(condition) if word in hidden or word.startswith("_raw_"))

    def rows(view: BatchView) -> str:
        view.judged(table)
        beside = f" LEFT JOIN (SELECT _row, {', '.join(map(name, extra))} FROM {view.typed(table)}) USING (_row)"
        return f"FROM {with_column(str(view.scan('kept', table)), '_sheet')}{beside if extra else ''}"

    return _current(f"({' UNION ALL BY NAME '.join(map(rows, views))})", views, table)


def _current(rows: str, views: list[BatchView], table: Table) -> str:
    """Leaves out the rows of merged batches that are superseded or are deletions."""
    superseded = [scan for view in views if (scan := view.scan("superseded", table))]
    if not superseded:
        return rows
    return f"(FROM {rows} ANTI JOIN {union_of(superseded)} USING (_batch, _row) WHERE _deleted IS NOT TRUE)"


def _with_condition(views: list[BatchView], table: Table, condition: str, identifying: bool) -> Hits:
    db = views[0].db
    try:
        measure, scope = _measure_and_scope(table, condition)
        rows = f"(SELECT *, ({condition}) IS TRUE AS _hit FROM {_kept_rows(views, table, condition)} WHERE {scope})"
        return hits_of(db, table, rows, words_in(condition), measure, scope, _masker(views, table, identifying))
    except duckdb.Error as error:
        is_plain = identifying or isinstance(error, duckdb.BinderException | duckdb.CatalogException)
        reason = " ".join(str(error).split("\n\n")[0].split()) if is_plain else without_values(error)
        raise UsageError(f"The condition cannot be run: {reason}") from None


def _masker(views: list[BatchView], table: Table, identifying: bool) -> Masker | None:
    return None if identifying else Masker(views[0].db, views[0].source, table, _kept_rows(views, table, ""))


def _measure_and_scope(table: Table, condition: str) -> tuple[str | None, str]:
    """In `code = 'x' AND value < 3`, value is the measure, and the rest says which rows are to be compared."""
    try:
        conjuncts = conjuncts_of(condition)
    except SqlglotError as error:
        raise UsageError(
            f"The condition is not one SQL expression: {str(error).splitlines()[0].rstrip('.')}."
        ) from None
    read = [column for column in table.columns if column.name in words_in(condition)]
    ranked = (c for kinds in (("DOUBLE", "BIGINT"), ("DATE", "TIMESTAMP")) for c in read if c.sql_type in kinds)
    if not (measure := next(ranked, None)):
        return None, "true"
    parts = [sql for sql in conjuncts if not {measure.name, f"_raw_{measure.name}"} & words_in(sql)]
    return measure.name, " AND ".join(parts) or "true"


@dataclass
class _ChangedSettings(Proposal):
    """Proposes what `apply` would do if healthpipe.toml had these values."""

    batches: list[Batch]
    keep: Keep | None

    def offer(self, timeline: Timeline) -> Publication:
        changed = {batch.name: batch.provenance() for batch in self.batches}
        editions = [replace(edition, **changed.get(edition.batch, {})) for edition in timeline.editions]
        return judged_anew(timeline, replace(timeline, editions=editions), list(changed), self.keep)


def _with_overrides(
    runtime: Runtime, source: Source, batches: list[Batch], overrides: Mapping[str, str], *, is_one_batch: bool
) -> tuple[Stack, list[str]]:
    """Returns the batches as they would be with the changed settings, and what would hold them."""
    home, names = runtime.home, [batch.name for batch in batches]
    batches = [replace(batch, overrides=batch.overrides | dict(overrides)) for batch in batches]
    is_read_anew = not set(READING).isdisjoint(key.removeprefix(f"{source.name}.") for key in overrides)
    for batch in batches if is_read_anew else ():
        decide_mode(home, source, batch)
    if is_one_batch:
        proposal = BuiltBatch.of(runtime, source, batches[0], Stored(), Keep.NOTHING if is_read_anew else Keep.READING)
        carry_out(runtime, source, proposal)
        editions, holds = [proposal.build.edition], proposal.build.holds()
    else:
        publication = carry_out(runtime, source, _ChangedSettings(batches, Keep.NOTHING if is_read_anew else None))
        editions, holds = [publication.timeline.shown[name] for name in names], publication.holds
    return Stack(home, source.name, editions), [hold.sentence for hold in holds]


def _with_setting(
    views: list[BatchView],
    changed_batches: Stack,
    table: Table,
    changed: set[str],
    parameters: Mapping[str, object],
    identifying: bool,
) -> Hits:
    db, kept = views[0].db, str(changed_batches.kept_name(table.name))
    touched = [r for r in table.rules if isinstance(r, RowRule) and changed & parameters_in(r.when)]
    condition = next((fill(rule.when, parameters) for rule in touched if rule.action in REMOVING), "true")
    measure, scope = _measure_and_scope(table, condition)
    before, after = _kept_rows(views, table, condition), _current(str(changed_batches.rows(kept)), views, table)
    lost = f"(_batch, _row) NOT IN (SELECT (_batch, _row) FROM {after})"
    rows = f"(FROM (SELECT *, {lost} AS _hit FROM {before}) WHERE _hit OR ({scope}))"
    plain = _kept_rows(views, table, "")
    gained, differing = one_row(
        db,
        f"""SELECT count(*) FILTER (old IS NULL), count(*) FILTER (old <> new)
            FROM (SELECT _batch, _row, hash(each) AS new FROM {after} each)
            LEFT JOIN (SELECT _batch, _row, hash(each) AS old FROM {plain} each) USING (_batch, _row)""",
    )
    hits = hits_of(db, table, rows, words_in(condition), measure, scope, _masker(views, table, identifying))
    hits["gained"], hits["changed"] = gained, differing
    return hits


def _derived_changes(view: BatchView, changed_batches: Stack) -> Iterator[DerivedChange]:
    for qualified in (f"{derived.layer}.{derived.name}" for derived in view.source.derived):
        if qualified in view.files:
            before, after = parquet(view.files[qualified]), changed_batches.latest(qualified)
            counted = (
                f"(SELECT count(*) FROM {rows})" for rows in (before, after, f"(FROM {after} EXCEPT ALL FROM {before})")
            )
            old, new, differing = one_row(view.db, f"SELECT {', '.join(counted)}")
            if differing or old != new:
                yield {"table": qualified, "rows_before": old, "rows_after": new, "new_or_changed": differing}
