"""A job for each decision, filled in on Dagster's Launchpad."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import dagster as dg
from pydantic import Field

from pipeline.batches.publishing.changes import in_words
from pipeline.deciding.batches import accept_batch, reverse_decision, undo_batch
from pipeline.deciding.recording import Result, Signature
from pipeline.deciding.reviews import settle_reviews
from pipeline.deciding.rows import reject_correction, release_row
from pipeline.errors import StepError, UsageError
from pipeline.model.facts.places import RowName
from pipeline.store.disk.home import Home


class Signed(dg.Config):
    who: str = Field(description="Your name. The UI has no login, so it cannot know.")
    why: str = Field(description="Dagster stores this, so name no patient.")
    dry_run: bool = Field(default=False, description="Only say which rows would enter, leave or change.")


class OnBatch(Signed):
    source: str
    batch: str


class OnRow(OnBatch):
    table: str
    row: int
    file: str = Field(default="", description="The row's file, if the table has several.")
    sheet: str = Field(default="", description="The row's sheet, if the table has several.")
    column: str = Field(default="", description="The letter of its column, if columns become rows.")


class Release(OnRow):
    values: dict[str, str] = Field(default={}, description="Corrected values. Dagster stores these.")
    values_file: str = Field(default="", description="For identifying values: a JSON object in a file in the home.")


class Reject(OnRow):
    rule: str = ""


class Settle(Signed):
    review_id: str
    verdict: Literal["same", "different", "keep", "done"]
    keep: str = Field(default="", description="With the verdict keep: BATCH:ROW, or none.")


class Reverse(Signed):
    decision_id: str


def decision_jobs(home: Home) -> list[dg.JobDefinition]:
    def job(name: str, form: type[Signed], about: str, call: Callable[[Any, Signature], Result]) -> dg.JobDefinition:
        @dg.op(
            name=f"decide_{name}",
            config_schema=form.to_config_schema().as_field(),
            description=about,
            required_resource_keys={"healthpipe"},
        )
        def decide(context: dg.OpExecutionContext) -> None:
            given, runs = form(**context.op_config), context.resources.healthpipe
            with runs.plainly():
                if not given.who.strip():
                    raise UsageError("Give your name as `who`; it is kept with the decision.")
                result = call(given, Signature(given.who, given.why, context.log.info, given.dry_run))
                said = runs.masked(_in_words(result))
                if not result.complete:
                    raise StepError(said)
            context.add_output_metadata({"decision": ", ".join(result.decisions), "result": said})
            context.log.info(said)

        @dg.job(name=name, description=about)
        def run() -> None:
            decide()

        return run

    return [
        job("accept_batch", OnBatch, "Publishes a held batch.", lambda c, s: accept_batch(home, c.source, c.batch, s)),
        job("undo_batch", OnBatch, "Withdraws a batch.", lambda c, s: undo_batch(home, c.source, c.batch, s)),
        job(
            "release_row",
            Release,
            "Lets a quarantined row in.",
            lambda c, s: release_row(home, c.source, c.batch, c.table, _row(c), _values(home, c), s),
        ),
        job(
            "reject_correction",
            Reject,
            "Judges a corrected row as it was delivered.",
            lambda c, s: reject_correction(home, c.source, c.batch, c.table, _row(c), c.rule or None, s),
        ),
        job(
            "settle_review",
            Settle,
            "Records a verdict.",
            lambda c, s: settle_reviews(home, [c.review_id], c.verdict, c.keep, s),
        ),
        job(
            "reverse_decision", Reverse, "Takes a decision back.", lambda c, s: reverse_decision(home, c.decision_id, s)
        ),
    ]


def _in_words(result: Result) -> str:
    recorded = [f"Recorded as decision {', '.join(result.decisions)}."] if result.decisions else []
    state = f"Batch {result.batch} {'would be' if result.dry_run else 'is'} {result.status}."
    changes = (in_words(change, expected=result.dry_run) for change in result.changes)
    return " ".join([*recorded, state, *result.notes, *changes])


def _row(given: OnRow) -> RowName:
    return RowName(given.row, given.file, given.sheet, given.column)


def _values(home: Home, given: Release) -> dict[str, str]:
    if not given.values_file:
        return given.values
    try:
        stored = json.loads((home.root / Path(given.values_file)).read_bytes())
        return given.values | {column: "" if text is None else str(text) for column, text in stored.items()}
    except (OSError, ValueError, AttributeError):
        raise UsageError(f"{given.values_file} must be a file with a JSON object of columns and values.") from None
