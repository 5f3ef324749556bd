"""Runs a delivery, or a drill on one."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import date
from pathlib import Path
from uuid import uuid4

from pipeline.after_publish import reported_run, run_to_the_end
from pipeline.assessment.findings import assess
from pipeline.assessment.outcome import RunOutcome, next_steps_of, outcome_of
from pipeline.batches.arrival.naming import NEUTRAL, names_a_person
from pipeline.batches.arrival.requests import Request, batch_for, path_meant, requested_batch
from pipeline.batches.building.origins import origin_at
from pipeline.batches.building.terms import Keep, basis_of
from pipeline.batches.publishing import proposals
from pipeline.batches.run import Run
from pipeline.deciding.recording import Signature
from pipeline.deciding.workbooks import hand_in
from pipeline.engine.merge_plan import plan_of
from pipeline.engine.reading.folders import Listing, stem
from pipeline.engine.reading.parts import check_header, has_no_rows, is_blank
from pipeline.engine.reading.returned import is_returned
from pipeline.engine.steps.build import Runtime
from pipeline.errors import StepError, UsageError
from pipeline.messages import some
from pipeline.model.declaration.source import Sample, Source
from pipeline.model.facts.progress import Say
from pipeline.model.facts.steps import LedgerLine, ScoreFacts
from pipeline.model.settings.resolving import configure, variant_chosen
from pipeline.sources import find_source
from pipeline.store.disk.files import write_text
from pipeline.store.disk.home import Home
from pipeline.store.disk.locks import locked
from pipeline.store.lake.batches import check_batch_name, find_batch, require_batch, save_batch, stored_ledger


class DrillOutcome(ScoreFacts):
    source: str
    batch: str
    as_of: str
    tables: list[LedgerLine]
    quarantined: int
    seed: int
    shortfalls: list[str]


def run_delivery(
    home: Home,
    source: Source | str,
    path: Path,
    batch: str | None = None,
    as_of: date | None = None,
    overrides: Mapping[str, str] | None = None,
    *,
    force: bool = False,
    who: str = "",
    senders: Sequence[str] = (),
    say: Say = lambda message: None,
    make_steps: Callable[[Run], None] = run_to_the_end,
) -> RunOutcome:
    """Runs a delivery, or hands in a returned workbook. `who` has uploaded it, and is limited to `senders`."""
    source = find_source(home, source, say) if isinstance(source, str) else source
    listing = Listing(path := path_meant(home, source, path))
    if is_returned(listing):
        return _handed_in(home, source, path, Signature(who, say=say, senders=senders))
    if source.variants and path.parent.parent == home.inbox(source.name):
        overrides = {source.variants.setting: path.parent.name, **(overrides or {})}
    name = _batch_name(home, source, listing, batch, overrides or {})
    request = Request(name, path, as_of, overrides or {}, force, senders=senders, listing=listing)
    if senders:
        _require_own_rows(home, source, request, listing)
    request = name_and_check(home, source, request, named=batch is not None, needs_rows=bool(who) or source.uploads)
    return run_request(home, source, request, say, make_steps)


def run_request(
    home: Home, source: Source, request: Request, say: Say, make_steps: Callable[[Run], None] = run_to_the_end
) -> RunOutcome:
    """Runs a batch. A step that fails raises no error, since the outcome says why."""
    run = None
    try:
        with reported_run(Runtime(home, str(uuid4()), say=say), source, request) as run:
            make_steps(run)
    except StepError:
        if not run:
            raise
    return run_outcome(run)


def _batch_name(home: Home, source: Source, listing: Listing, given: str | None, overrides: Mapping[str, str]) -> str:
    """Returns the given name or else the delivery's own, unless that is a person's."""
    name = check_batch_name(stem(listing.path) if given is None else given)
    if not names_a_person(home, source, name, listing, overrides):
        return name
    if given is not None:
        raise UsageError("That batch name is a person's in the delivery, and reports show it; choose another.")
    return NEUTRAL


def _require_own_rows(home: Home, source: Source, request: Request, listing: Listing) -> None:
    """A limited account's delivery is tried first, so that a refused one leaves no batch. Its run asks again."""
    batch = requested_batch(home, source, replace(request, batch=f"trial-{uuid4().hex}"))
    with proposals.trial(home) as runtime:
        proposal = proposals.BuiltBatch.of(runtime, source, batch, origin_at(batch, listing), Keep.NOTHING)
        proposals.carry_out(runtime, source, proposal)
    if others := [hold.sentence for hold in proposal.build.found_at_the_gate if hold.code == "others"]:
        raise UsageError(others[0])


def _handed_in(home: Home, source: Source, path: Path, signature: Signature) -> RunOutcome:
    """Hands in a returned workbook, and returns the outcome of the batch that it corrected."""
    done = hand_in(home, source, path, signature)
    batch = require_batch(home, source.name, done[-1][0]["batch"])
    assessment = assess(home, variant := configure(source, home.root, home.settings(), batch.overrides)[0], batch)
    outcome = RunOutcome(
        **outcome_of(home, variant, assessment),
        run_id="",
        reports=str(home.reports(source.name, batch.name)),
        steps_reused=[],
        ignored_files=[],
        changes=[change for _, result in done for change in result.changes],
        workbooks=[corrections for corrections, _ in done],
    )
    outcome["notes"] = list(
        dict.fromkeys(note for _, result in done for note in result.notes if note not in assessment.why)
    )
    return outcome


def name_and_check(home: Home, source: Source, request: Request, *, named: bool, needs_rows: bool = False) -> Request:
    """Checks the delivery, and returns the request with its batch's name, which it takes before another process can."""
    overrides = dict(request.overrides or {})
    overrides |= variant_chosen(source, home.root, home.settings(), overrides)

    def with_name() -> Request:
        assert request.path
        return replace(request, batch=batch_for(home, source, request.batch, request.path, overrides, replace=named))

    _check_before_starting(home, source, with_name(), needs_rows=needs_rows)
    with locked(home.create(), "naming", source.name):
        request = with_name()
        if not find_batch(home, source.name, request.batch):
            save_batch(home, requested_batch(home, source, replace(request, force=False)))
    return request


def run_outcome(run: Run) -> RunOutcome:
    home, ignored = run.runtime.home, run.build.raw.delivery.ignored
    assessment = assess(home, run.source, run.batch)
    outcome = RunOutcome(
        **outcome_of(home, run.source, assessment),
        run_id=run.runtime.run_id,
        reports=str(home.reports(run.source.name, run.batch.name)),
        steps_reused=sorted(run.build.reused),
        ignored_files=ignored,
        workbooks=[],
        changes=run.publication.changes if run.publication else [],
    )
    outcome["next_steps"] = next_steps_of(assessment, home)
    if ignored:
        outcome["notes"].append(f"Files that the source does not read: {some(ignored)}.")
    if run.restated:
        outcome["notes"].append(f"These batches were judged again: {', '.join(run.restated)}.")
    outcome["notes"] += run.notes
    return outcome


def add_home_files(home: Home, sample: Sample) -> None:
    """Writes the files without which a generated delivery cannot be read."""
    for name, text in sample.home_files.items():
        if not (home.root / name).exists():
            write_text(home.root / name, text)


def drill_delivery(
    home: Home, source_name: str, path: Path, seed: int, as_of: date | None, overrides: Mapping[str, str], say: Say
) -> DrillOutcome:
    source, path = find_source(home, source_name), path.expanduser().resolve()
    if not source.drill:
        raise UsageError(f"Source '{source.name}' declares no drill.")
    listing = Listing(path)
    name = NEUTRAL if names_a_person(home, source, stem(path), listing, overrides) else stem(path)
    request = Request(check_batch_name(f"drill-{name}"), path, as_of, overrides, drill_seed=seed, listing=listing)
    request = name_and_check(home, source, request, named=True)
    with reported_run(Runtime(home, str(uuid4()), say=say), source, request) as run:
        run_to_the_end(run)
        run.score_drill()
    tables = stored_ledger(home, run.batch)
    return DrillOutcome(
        source=source.name,
        batch=run.batch.name,
        as_of=run.batch.as_of,
        tables=tables,
        **run.drill.scored,
        quarantined=sum(line["quarantined"] for line in tables),
        seed=seed,
        shortfalls=run.drill.planted["shortfalls"],
    )


def _check_before_starting(home: Home, source: Source, request: Request, *, needs_rows: bool = False) -> None:
    """A wrong call is refused at once, and leaves no batch behind."""
    stored, batch = find_batch(home, source.name, request.batch), requested_batch(home, source, request)
    path = home.root / batch.path
    basis = basis_of(home, source, batch, Keep.NOTHING)
    source, settings = basis.source, basis.settings
    plan = plan_of(source, settings.mode)
    if stored and stored.path == batch.path and not path.exists():
        return  # Its raw layer stands in for it.
    origin = origin_at(batch, request.listing or Listing(path))
    delivery = origin.raw_tables(home, plan, settings, batch, {}).delivery
    for table, files in () if delivery.splitter else delivery.files.items():
        check_header(files, source.table(table), settings)
    tables = {} if delivery.splitter or not needs_rows else delivery.files
    if tables and all(is_blank(files, source.table(table), settings) for table, files in tables.items()):
        raise has_no_rows(some([file.name for files in tables.values() for file in files]))
