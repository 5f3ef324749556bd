"""What a rule or a changed setting would do to what readers see. Nothing is changed."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TypedDict

import duckdb
from sqlglot.errors import SqlglotError

from pipeline.after_publish import after_a_change
from pipeline.batches.arrival.meaning import decide_mode
from pipeline.batches.building.origins import Stored
from pipeline.batches.building.terms import READING, Keep
from pipeline.batches.history.restating import start_build
from pipeline.batches.history.timeline import Timeline
from pipeline.batches.publishing.gate import examine
from pipeline.batches.publishing.proposals import BuiltBatch, Proposal, carry_out, judged_anew, trial
from pipeline.batches.publishing.publication import Publication
from pipeline.batches.view import BatchView, viewing
from pipeline.engine.database import without_values
from pipeline.engine.privacy.masker import Masker
from pipeline.engine.sql_structure import conjuncts_of
from pipeline.errors import UsageError
from pipeline.model.declaration.source import Source
from pipeline.model.declaration.tables import Table
from pipeline.model.rules.declared import REMOVING, RowRule
from pipeline.model.settings.resolving import configure
from pipeline.sources import find_source
from pipeline.sqltext import fill, name, parameters_in, with_column, words_in
from pipeline.store.disk.home import Home
from pipeline.store.lake.batches import Batch, batch_of, require_batch
from pipeline.store.lake.published import read_shown
from pipeline.store.tables.sql import union_of
from pipeline.trying.histogram import Hits, hits_of
from pipeline.trying.rule_changes import Effect, effect_of
from pipeline.trying.rule_changes.causes import as_rows


class Trial(TypedDict):
    source: str
    batches: list[str]
    tables: list[Hits]


class SettingsTrial(Effect):
    tables: list[Hits]
    """These describe the kept rows that would be lost."""


def try_rule(
    home: Home,
    source_name: str,
    table_name: str,
    condition: str,
    overrides: Mapping[str, str],
    batch_name: str | None = None,
    *,
    identifying: bool = False,
) -> Trial:
    with _tried_on(home, find_source(home, source_name), batch_name, overrides) as (views, parameters):
        table = views[0].source.table(table_name)
        if unknown := min(parameters_in(condition) - parameters.keys(), default=None):
            raise UsageError(f"The condition reads ${unknown}, which is no parameter of {source_name}.")
        condition = fill(condition, parameters)
        try:
            hits = _hits(views, table, condition, identifying)
        except duckdb.Error as error:
            is_plain = identifying or isinstance(error, duckdb.BinderException | duckdb.CatalogException)
            reason = " ".join(str(error).split("\n\n")[0].split()) if is_plain else without_values(error)
            raise UsageError(f"The condition cannot be run: {reason}") from None
        return Trial(source=source_name, batches=[view.batch.name for view in views], tables=[hits])


def try_settings(
    home: Home,
    source_name: str,
    table_name: str | None,
    overrides: Mapping[str, str],
    batch_name: str | None = None,
    *,
    identifying: bool = False,
) -> SettingsTrial:
    source = find_source(home, source_name)
    with _tried_on(home, source, batch_name, overrides) as (views, parameters), trial(home) as runtime:
        newest, kind = views[-1], _OneBatchWithSettings if batch_name else _WithSettings
        tables = [newest.source.table(table_name)] if table_name else newest.source.tables
        publication = carry_out(runtime, source, kind([view.batch for view in views], overrides))
        result = SettingsTrial(**effect_of(publication, identifying), tables=[])
        result["notes"] = after_a_change(publication).notes
        changed = {key for key, value in parameters.items() if value != newest.parameters[key]}
        for table in tables:
            if lost := as_rows(each for each in publication.moved if (each.table, each.what) == (table.name, "left")):
                newest.db.register("lost", lost)
            elif not table_name:
                continue
            rules = (r for r in table.rules if isinstance(r, RowRule) and changed & parameters_in(r.when))
            condition = next((fill(rule.when, parameters) for rule in rules if rule.action in REMOVING), "true")
            is_lost = "(_batch, _row) IN (SELECT (_batch, _row) FROM lost)" if lost else "false"
            result["tables"].append(_hits(views, table, condition, identifying, is_lost))
        return result


@contextmanager
def _tried_on(
    home: Home, source: Source, batch_name: str | None, overrides: Mapping[str, str]
) -> Iterator[tuple[list[BatchView], dict[str, object]]]:
    """Opens the named batch, or those that readers see. Also yields the parameters, with the `overrides`."""
    batches = [require_batch(home, source.name, batch_name)] if batch_name else _seen(home, source, overrides)
    with viewing(home, source, batches[-1]) as newest:
        settings = configure(source, home.root, home.settings(), batches[-1].overrides | dict(overrides))[1]
        yield list(map(newest.beside, batches)), newest.parameters | settings.parameters


def _seen(home: Home, source: Source, overrides: Mapping[str, str]) -> list[Batch]:
    editions = [e for e in read_shown(home, source.name) if source.scope(overrides) in ("", e.scope)]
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

    kept = f"({' UNION ALL BY NAME '.join(map(rows, views))})"
    if not (superseded := [scan for view in views if (scan := view.scan("superseded", table))]):
        return kept
    return f"(FROM {kept} ANTI JOIN {union_of(superseded)} USING (_batch, _row) WHERE _deleted IS NOT TRUE)"


def _hits(views: list[BatchView], table: Table, condition: str, identifying: bool, is_lost: str = "") -> Hits:
    """Describes the kept rows that meet the condition, or else are lost, beside those that the condition is about."""
    db, (measure, scope) = views[0].db, _measure_and_scope(table, condition)
    masker = None if identifying else Masker(db, views[0].source, table, _kept_rows(views, table, ""))
    is_hit, is_listed = (is_lost, f"{is_lost} OR ({scope})") if is_lost else (f"({condition}) IS TRUE", scope)
    rows = f"(SELECT *, {is_hit} AS _hit FROM {_kept_rows(views, table, condition)} WHERE {is_listed})"
    return hits_of(db, table, rows, words_in(condition), measure, scope, masker)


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
class _WithSettings(Proposal):
    """Proposes what `apply` would do if healthpipe.toml had these values."""

    batches: list[Batch]
    overrides: Mapping[str, str]

    def offer(self, timeline: Timeline) -> Publication:
        changed = {batch.name: self._changed(timeline, batch).provenance() for batch in self.batches}
        editions = [replace(edition, **changed.get(edition.batch, {})) for edition in timeline.editions]
        return judged_anew(timeline, replace(timeline, editions=editions), list(changed), self._keep)

    @property
    def _keep(self) -> Keep | None:
        """Files are read in another way only if that is what is tried."""
        is_read_anew = any(key.removeprefix(f"{self.batches[0].source}.") in READING for key in self.overrides)
        return Keep.NOTHING if is_read_anew else None

    def _changed(self, timeline: Timeline, batch: Batch) -> Batch:
        batch = replace(batch, overrides=batch.overrides | dict(self.overrides))
        if self._keep:
            decide_mode(timeline.home, timeline.source, batch)
        return batch


class _OneBatchWithSettings(_WithSettings):
    """Compares a batch, which need not be published, with the same batch under these values."""

    def offer(self, timeline: Timeline) -> Publication:
        (batch,) = self.batches
        was = start_build(timeline, replace(batch), Stored(), Keep.ALL)
        becomes = start_build(timeline, self._changed(timeline, batch), Stored(), self._keep or Keep.READING)
        before, after = ([*build.around.earlier, build.edition] for build in (was, becomes))
        BuiltBatch(becomes).let_through(timeline)
        return replace(examine(replace(timeline, editions=after), before=before), holds=becomes.holds())
