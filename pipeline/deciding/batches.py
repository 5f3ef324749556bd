"""Accepting or undoing a batch, and reversing any decision."""

from dataclasses import replace

from pipeline.batches.kinds import kind_of
from pipeline.deciding.preview import Preview
from pipeline.deciding.recording import Result, Signature, decide
from pipeline.errors import Remedy, UsageError
from pipeline.model.facts.problems import LOSSES, Problem
from pipeline.sources import find_source
from pipeline.store.deciding.decisions import Decision, Decisions, decision_rows, hashes_of
from pipeline.store.disk.home import Home
from pipeline.store.lake.batches import Batch, State
from pipeline.store.lake.published import read_shown


def accept_batch(home: Home, source_name: str, batch_name: str, signature: Signature) -> Result:
    source = find_source(home, source_name)

    def draft(batch: Batch, decisions: Decisions) -> list[Decision]:
        is_covered = all(decisions.accepting(batch.name, batch.files, hold) for hold in (None, *batch.holds))
        if is_covered and batch.state is not State.UNDONE:
            return []
        closes_reviews = kind_of(source, batch).is_a_registry and batch.state is State.PUBLISHED
        if batch.state is not State.HELD and not closes_reviews:
            state = State.INTERRUPTED if batch.state is State.RUNNING else batch.state
            raise UsageError(f"Batch '{batch.name}' is {state} and not held, so there is nothing to accept.")
        for hold in batch.holds:
            _refuse_unless_acceptable(hold)
        losses = sorted({hold.topic for hold in batch.holds if hold.code in LOSSES})
        return [replace(signature.on(batch, "accept"), files=hashes_of(batch.files), losses=losses)]

    def appraise(preview: Preview, result: Result) -> None:
        for hold in preview.holds:
            _refuse_unless_acceptable(hold)
        result.complete = result.status is State.PUBLISHED

    return decide(home, source, batch_name, signature, draft, appraise)


def _refuse_unless_acceptable(hold: Problem) -> None:
    if not hold.acceptable:
        check = "contract" if hold.code == "contract" else "ledger"
        raise UsageError(f"A batch that its {check} holds cannot be accepted. {hold.sentence}")


def undo_batch(home: Home, source_name: str, batch_name: str, signature: Signature) -> Result:
    def draft(batch: Batch, decisions: Decisions) -> list[Decision]:
        return [] if decisions.undoing(batch.name) else [signature.on(batch, "undo")]

    return decide(home, find_source(home, source_name), batch_name, signature, draft)


def reverse_decision(home: Home, decision_id: str, signature: Signature) -> Result:
    rows = [row for row in decision_rows(home) if row["decision_id"] == decision_id and row["kind"] != "lost"]
    if not rows:
        raise UsageError(f"There is no decision '{decision_id}'", Remedy("list_decisions"))
    if rows[0]["kind"] == "erase":
        raise UsageError("An erasure cannot be reversed, since nothing of the person is left.")

    def draft(batch: Batch, decisions: Decisions) -> list[Decision]:
        is_reversed = decision_id in decisions.reversed_by
        return [] if is_reversed else [replace(signature.on(batch, "reverse"), reverses=decision_id)]

    # The batches that readers see follow any decision. One that is held is made again only if it is named.
    seen = {edition.batch for edition in read_shown(home, rows[0]["source"])}
    batch = next((row["batch"] for row in rows if row["batch"] not in seen), rows[0]["batch"])
    return decide(home, find_source(home, rows[0]["source"]), batch, signature, draft)
