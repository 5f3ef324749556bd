"""A job for each decision, filled in on Dagster's Launchpad."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import dagster as dg
from pydantic import Field

from pipeline.batches.changes import in_words
from pipeline.deciding.batches import accept_batch, reverse_decision, undo_batch
from pipeline.deciding.recording import Result, Signature
from pipeline.deciding.reviews import settle_reviews
from pipeline.deciding.rows import reject_correction, release_row
from pipeline.errors import HealthpipeError, UsageError
from pipeline.orchestration.liveness import mark_alive
from pipeline.store.home import Home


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
        @dg.op(name=f"decide_{name}", config_schema=form.to_config_schema().as_field(), description=about)
        def decide(context: dg.OpExecutionContext) -> None:
            mark_alive(home, context.instance, context.run.run_id)
            given = form(**context.op_config)
            try:
                result = call(given, Signature(given.who, given.why, context.log.info, given.dry_run))
            except HealthpipeError as error:
                raise dg.Failure(str(error), allow_retries=False) from None
            state = f"Batch {result.batch} {'would be' if result.dry_run else 'is'} {result.status}."
            said = " ".join([state, *result.notes, *(in_words(c, expected=result.dry_run) for c in result.changes)])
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
            lambda c, s: release_row(home, c.source, c.batch, c.table, c.row, _values(home, c), s),
        ),
        job(
            "reject_correction",
            Reject,
            "Judges a corrected row as it was delivered.",
            lambda c, s: reject_correction(home, c.source, c.batch, c.table, c.row, c.rule or None, s),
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


def _values(home: Home, given: Release) -> dict[str, str]:
    if not given.values_file:
        return given.values
    try:
        stored = json.loads((home.root / Path(given.values_file)).read_bytes())
        return given.values | {column: "" if text is None else str(text) for column, text in stored.items()}
    except (OSError, ValueError, AttributeError):
        raise UsageError(f"{given.values_file} must be a file with a JSON object of columns and values.") from None
