"""Follows one record, by any of its ids, through every batch."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypedDict

from pipeline.assessment import Assessor
from pipeline.batches.kinds import kind_of
from pipeline.batches.view import viewing
from pipeline.commands.record_versions import Version, deletion_among, versions_of
from pipeline.commands.tracer import DerivedRow, InBatch, Tracer
from pipeline.errors import UsageError
from pipeline.messages import joined
from pipeline.model.owners import lookup_columns
from pipeline.model.places import ROWS_PER_PART
from pipeline.sources import find_source
from pipeline.store.batches import Batch, State, list_batches, require_batch
from pipeline.store.decisions import read_decisions
from pipeline.store.erasures import Erasures
from pipeline.store.home import Home
from pipeline.store.stack import Stack


class Traced(TypedDict):
    source: str
    answer: str
    published: bool
    """Readers see it in every table that it could reach."""
    batches: list[InBatch]
    versions: list[Version]
    """In mode merge, oldest first."""
    derived: list[DerivedRow]
    """Its rows in derived tables, as readers see them."""


def trace_everywhere(home: Home, sources: Sequence[str], key: str) -> list[Traced]:
    """In the sources that have the record. If none has, what each was searched by."""
    if not sources:
        raise UsageError("Nothing has been delivered yet, so there is nothing to search.")
    every = [trace_record(home, source, key) for source in sources]
    return [traced for traced in every if traced["batches"]] or every


def trace_record(home: Home, source_name: str, key: str) -> Traced:
    source, key = find_source(home, source_name), key.strip()
    if not key:
        raise UsageError("Give one of the record's ids.")
    assessor = Assessor(home, source.name)
    current = assessor.shown
    decided = read_decisions(home, source.name)
    decisions = decided.in_force
    batches = [batch for batch in list_batches(home, source.name) if kind_of(source, batch).is_real]
    searched, traces, columns = [batch for batch in batches if not batch.pruned], [], set[str]()
    keys: dict[str, list[str]] = {}
    derived: list[DerivedRow] = []
    for batch in searched:
        versions = [assessor.of(batch)]
        if versions[0].readers == "earlier_run":
            as_seen = replace(current[batch.name].as_batch(batch), state=State.PUBLISHED, problems=[])
            versions = [assessor.of(as_seen), *(versions if as_seen.steps != batch.steps else ())]
        for version in versions:
            with viewing(home, source, version.batch) as view:
                columns |= lookup_columns(view.source)
                tracer, seen = Tracer(view, key, decisions), version.readers == "this_run"
                if trace := tracer.result(version):
                    traces.append(trace)
                    derived = list(tracer.derived_rows()) if seen else derived
                    keys = {c: [*keys.get(c, ()), *tracer.keys.get(c, ())] for c in (*keys, *tracer.keys)}
    published = any(trace["readers_see"] and not trace["stopped_at"] for trace in traces)
    answer = _answer(traces, searched, assessor) if traces else _not_found(key, searched, columns)
    if not traces and Erasures(home, decided.erasures).has(key):
        answer = "Erased: this id was that of a person who has been erased, and it is kept out."
    traced = Traced(
        source=source.name, answer=answer, published=published, batches=traces, versions=[], derived=derived
    )
    if seen_in := [trace for trace in traces if trace["readers_see"]]:
        scope = current[seen_in[-1]["batch"]].scope
        stack = Stack(home, source.name, [edition for edition in current.values() if edition.scope == scope])
        if stack.merged:
            last = stack.editions[-1]
            with viewing(home, source, last.as_batch(require_batch(home, source.name, last.batch))) as view:
                _answer_by_versions(traced, Tracer(view, key, decisions, keys), stack)
    traced["answer"] += "".join(f" {row['means']}." for row in traced["derived"] if row["means"])
    if pruned := len(batches) - len(searched):
        traced["answer"] += f" {pruned} pruned batches could not be searched."
    return traced


def _answer_by_versions(traced: Traced, now: Tracer, stack: Stack) -> None:
    """What a batch did with the record then says little of what readers have now."""
    order = {edition.batch: at for at, edition in enumerate(stack.editions)}
    seen = (trace for trace in traced["batches"] if trace["readers_see"] and trace["batch"] in order)
    found = [(trace["batch"], each) for trace in seen for each in trace["tables"]]
    own = next(table for table in now.view.source.tables if any(each["table"] == table.name for _, each in found))
    found, kept = [(batch, each) for batch, each in found if each["table"] == own.name], now.plan.kept_name(own)
    rows = [(batch, each["part"] * ROWS_PER_PART + row["row"]) for batch, each in found for row in each["rows"]]
    traced["versions"] = versions = versions_of(now.view, stack, kept, rows)
    reached, stops = now.in_derived_tables()
    traced["derived"] = list(now.derived_rows())
    if not versions:
        stops = [(kept, f"{found[-1][1]['reason']} (batch {found[-1][0]})")]
    elif deletion := deletion_among(versions):
        stops = [(kept, f"batch {deletion['batch']} deleted it")]
    traced["published"] = not stops
    traced["answer"] = (
        f"Not in {stops[0][0]}, because {stops[0][1]}."
        if stops
        else f"Published: the version from batch {versions[-1]['batch']} is in {', '.join([kept, *reached][-3:])}."
    )
    entered = {(version["batch"], version["row"]) for version in versions}
    for batch, each in ((batch, each) for batch, each in found if versions and not each["kept"]):
        line = next(line for line in stack.editions[order[batch]].ledger if line["table"] == own.name)
        if any((batch, row["row"]) in entered for row in each["rows"]):
            traced["answer"] += f" Its row in batch {batch} waited for its parent, and has been let in."
        elif line.get("held_back") and order[batch] > order[versions[-1]["batch"]]:
            traced["answer"] += f" A newer version is held back in batch {batch}: {each['reason']}."


def _not_found(key: str, searched: list[Batch], columns: set[str]) -> str:
    where = f" as {', '.join(sorted(columns))}" if columns else ""
    lacking = f"no batch has this id{where} ({len(searched):,} searched)."
    if any(letter.isdigit() for letter in key):
        return f"Never delivered: {lacking}"
    return f"Not found. Names are not searched, only ids, and {lacking}"


def _answer(traces: list[InBatch], searched: list[Batch], assessor: Assessor) -> str:
    seen = [trace for trace in traces if trace["readers_see"]]
    if seen:
        best = next((trace for trace in reversed(seen) if not trace["stopped_at"]), seen[-1])
        if not best["stopped_at"]:
            return f"Published: batch {best['batch']} took it to {', '.join(best['reached'][-3:])}."
        return f"Not in {best['stopped_at']}, because {best['because']} (batch {best['batch']})."
    last = assessor.of(next(batch for batch in searched if batch.name == traces[-1]["batch"]))
    if last.superseded_by:
        newest = list(assessor.shown)[-1]
        return f"Not in what readers see: it was last delivered in batch {last.batch.name}, and is not in {newest}."
    return joined(
        [f"Not in what readers see: it was delivered in batch {last.batch.name}, which is {last.label}", *last.why]
    )
