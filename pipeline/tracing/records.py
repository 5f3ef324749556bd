"""Follows one record, by any of its ids, through every batch."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TypedDict

from pipeline.assessment import Assessment, Assessor
from pipeline.batches.view import viewing
from pipeline.engine.privacy.traits import Traits
from pipeline.errors import UsageError
from pipeline.messages import joined
from pipeline.model.facts.places import ROWS_PER_PART
from pipeline.people.person import label_of
from pipeline.people.search import Hit, Search
from pipeline.people.stored_rows import open_lake
from pipeline.sources import find_source
from pipeline.store.deciding.erasures import folded
from pipeline.store.disk.home import Home
from pipeline.store.lake.batches import Batch, State, batch_of
from pipeline.store.tables.stack import Stack
from pipeline.tracing.tracer import DerivedRow, InBatch, Subject, Tracer
from pipeline.tracing.versions import Version, deletion_among, versions_of


class Traced(TypedDict):
    source: str
    answer: str
    published: bool
    """Readers see it in every table that it could reach."""
    found: list[str]
    """These are the people or records that the id leads to. If there are several, none is traced."""
    is_a_person: bool
    searched: str
    batches: list[InBatch]
    versions: list[Version]
    """In mode merge, the record's versions are listed oldest first."""
    derived: list[DerivedRow]
    """These are the record's rows in derived tables, as readers see them."""


def trace_everywhere(home: Home, sources: Sequence[str], key: str) -> list[Traced]:
    """Traces an id in the sources that have the person, or else the record. If none has, each says how it searched."""
    if not sources:
        raise UsageError("Nothing has been delivered yet, so there is nothing to search.")
    every = [trace_record(home, source, key) for source in sources]
    found = [traced for traced in every if traced["found"]]
    return [traced for traced in found if traced["is_a_person"]] or found or every


def trace_record(home: Home, source_name: str, key: str) -> Traced:
    source = find_source(home, source_name)
    with open_lake(home, source) as lake:
        search, batches = Search(lake, source, key), lake.batches(source)
        subjects = _subjects(search)
    traced = Traced(
        source=source.name,
        answer=f"Not found. {search.searched}",
        published=False,
        found=list(subjects),
        is_a_person=any(hit.place.names_a_person for hit in search.hits),
        searched=search.searched,
        batches=[],
        versions=[],
        derived=[],
    )
    if len(subjects) > 1:
        traced["answer"] = f"That id is not one person's or record's alone. Name one: {'; or '.join(subjects)}."
    elif subjects:
        _trace(traced, search, *subjects.values())
    elif search.was_erased:
        traced["answer"] = "Erased: this id was that of a person who has been erased, and it is kept out."
    if pruned := sum(batch.pruned for batch in batches):
        traced["answer"] += f" {pruned} pruned batches could not be searched."
    return traced


def _subjects(search: Search) -> dict[str, Subject]:
    """Returns the people whose id it is, or else the records that have it, by the id that names each alone."""
    found = {}
    if any(hit.place.names_a_person for hit in search.hits):
        for person, *elsewhere in search.people:
            rows = [row for each in (person, *elsewhere) for row in each.gather().rows]
            keys = [dict(zip(person.people.spaces, key, strict=True)) for key in person.keys_as_written()]
            # A person may have several records, and a derived table may leave out the one that was asked for.
            asked = [key for key in keys if folded(search.id) in map(folded, key.values())]
            found[person.records()[0].id] = Subject(rows, asked or keys, Traits(person.stored.source))
        return found
    by_space: dict[str, list[Hit]] = {}
    for hit in search.hits:
        by_space.setdefault(hit.place.stored.people.spaces.of(hit.row.table, hit.place.column), []).append(hit)
    for space, hits in by_space.items():
        place, row = hits[0].place, hits[0].row
        value = search.id if place.column == "_line" else row.value(place.column)
        label = value if place.column == "_line" else label_of(place.table, [place.column], [value])
        found[label] = Subject([hit.row for hit in hits], [{space: value}], Traits(place.stored.source))
    return found


def _trace(traced: Traced, search: Search, subject: Subject) -> None:
    home, source, decisions = search.lake.home, search.source, search.decisions.in_force
    assessor, having = Assessor(home, source.name), {row.among.batch for row in subject.rows}
    batches = [batch for batch in search.lake.batches(source) if batch.name in having and not batch.pruned]
    for run in (run for batch in batches for run in _runs_of(assessor, batch)):
        with viewing(home, source, run.batch) as view:
            if trace := (tracer := Tracer(view, subject, decisions)).result(run):
                traced["batches"].append(trace)
                traced["derived"] = list(tracer.derived_rows()) if trace["readers_see"] else traced["derived"]
    if not (traces := traced["batches"]):
        traced["answer"] = "Not in what readers see: no run that has it was judged to its end."
        return
    traced["published"] = any(trace["readers_see"] and not trace["stopped_at"] for trace in traces)
    traced["answer"] = _answer(traces, batches, assessor)
    if seen_in := [trace for trace in traces if trace["readers_see"]]:
        scope = assessor.shown[seen_in[-1]["batch"]].scope
        stack = Stack(home, source.name, [edition for edition in assessor.shown.values() if edition.scope == scope])
        if stack.versioned:
            last = stack.editions[-1]
            with viewing(home, source, batch_of(home, source.name, last)) as view:
                _answer_by_versions(traced, Tracer(view, subject, decisions), stack)
    traced["answer"] += "".join(f" {row['means']}." for row in traced["derived"] if row["means"])


def _runs_of(assessor: Assessor, batch: Batch) -> Iterator[Assessment]:
    """Yields the run that readers see, and the latest if that is another."""
    latest = assessor.of(batch)
    if latest.readers != "earlier_run":
        yield latest
        return
    as_seen = replace(assessor.shown[batch.name].as_batch(batch), state=State.PUBLISHED, problems=[])
    yield assessor.of(as_seen)
    if as_seen.steps != batch.steps:
        yield latest


def _answer_by_versions(traced: Traced, now: Tracer, stack: Stack) -> None:
    """What a batch did with the record then says little of what readers have now."""
    order = {edition.batch: at for at, edition in enumerate(stack.editions)}
    seen = (trace for trace in traced["batches"] if trace["readers_see"] and trace["batch"] in order)
    found = [(trace["batch"], each) for trace in seen for each in trace["tables"]]
    own = next(
        table for table in now.view.source.people.tables if any(each["table"] == table.name for _, each in found)
    )
    found, kept = [(batch, each) for batch, each in found if each["table"] == own.name], now.plan.kept_name(own)
    rows = [(batch, each["part"] * ROWS_PER_PART + row["row"]) for batch, each in found for row in each["rows"]]
    traced["versions"] = versions = versions_of(now.view, stack.versioned[kept], rows)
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
            traced["answer"] += f" A newer version is quarantined in batch {batch}: {each['reason']}."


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
