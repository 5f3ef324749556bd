"""The columns of the tables in the `audit` schema, which every source shares."""

from typing import NotRequired, TypedDict


class Finding(TypedDict):
    source: str
    batch: str
    table_name: str
    file: str
    row_number: int
    record_key: str | None
    rule: str
    action: str
    stage: str
    is_reason: bool
    column_name: str | None
    value: str | None
    new_value: str | None
    message: str
    other_batch: str | None
    other_row: int | None
    decision_id: str | None
    rule_part: NotRequired[str]
    sheet: NotRequired[str | None]
    other_file: NotRequired[str | None]
    other_sheet: NotRequired[str | None]
    sender: NotRequired[str | None]
    """A stored table may lack these five."""
    is_urgent: NotRequired[bool]
    is_quarantined: NotRequired[bool]
    """Only an open finding has these two."""


FINDINGS = {
    "source": "VARCHAR",
    "batch": "VARCHAR",
    "table_name": "VARCHAR",
    "file": "VARCHAR",
    "row_number": "BIGINT",
    "record_key": "VARCHAR",
    "rule": "VARCHAR",
    "action": "VARCHAR",
    "stage": "VARCHAR",
    "is_reason": "BOOLEAN",
    "column_name": "VARCHAR",
    "value": "VARCHAR",
    "new_value": "VARCHAR",
    "message": "VARCHAR",
    "other_batch": "VARCHAR",
    "other_row": "BIGINT",
    "decision_id": "VARCHAR",
    "rule_part": "VARCHAR",
    "sheet": "VARCHAR",
    "other_file": "VARCHAR",
    "other_sheet": "VARCHAR",
    "sender": "VARCHAR",
}

OPEN_FINDINGS = {
    **dict.fromkeys(("source", "batch", "table_name", "file", "sheet"), "VARCHAR"),
    "row_number": "BIGINT",
    **dict.fromkeys(("record_key", "rule", "action", "column_name", "value", "message", "sender", "period"), "VARCHAR"),
    "period_start": "DATE",
    **dict.fromkeys(("is_urgent", "is_quarantined"), "BOOLEAN"),
    "dependent_rows": "BIGINT",
}

REVIEWS = {
    "review_id": "VARCHAR",
    "kind": "VARCHAR",
    "source": "VARCHAR",
    "batch": "VARCHAR",
    "table_name": "VARCHAR",
    "rule": "VARCHAR",
    "record_key": "VARCHAR",
    "row_number": "BIGINT",
    "other_key": "VARCHAR",
    "other_batch": "VARCHAR",
    "other_row": "BIGINT",
    "agrees": "VARCHAR",
    "differs": "VARCHAR",
    "confidence": "DOUBLE",
    "status": "VARCHAR",
    "file": "VARCHAR",
    "sheet": "VARCHAR",
    "other_file": "VARCHAR",
    "other_sheet": "VARCHAR",
}

LEDGER = {
    "source": "VARCHAR",
    "batch": "VARCHAR",
    "as_of": "DATE",
    "is_current": "BOOLEAN",
    "table_name": "VARCHAR",
    "rows_in": "BIGINT",
    "kept": "BIGINT",
    "quarantined": "BIGINT",
    "excluded": "BIGINT",
    "corrected": "BIGINT",
    "warned": "BIGINT",
    "in_review": "BIGINT",
    "file": "VARCHAR",
    "sheet": "VARCHAR",
    "problem": "VARCHAR",
    "inserted": "BIGINT",
    "updated": "BIGINT",
    "unchanged": "BIGINT",
    "stale": "BIGINT",
    "deleted": "BIGINT",
    "let_in": "BIGINT",
}

SENDERS = {
    **dict.fromkeys(("source", "batch"), "VARCHAR"),
    "as_of": "DATE",
    "is_current": "BOOLEAN",
    **dict.fromkeys(("table_name", "sender"), "VARCHAR"),
    **dict.fromkeys(("rows_in", "kept", "quarantined", "excluded", "warned", "new", "still_open", "fixed"), "BIGINT"),
}

REPORTING = {
    **dict.fromkeys(("source", "table_name", "sender", "period"), "VARCHAR"),
    **dict.fromkeys(("period_start", "due"), "DATE"),
    "status": "VARCHAR",
    "first_received": "DATE",
    **dict.fromkeys(("times_sent", "kept", "quarantined", "open_findings"), "BIGINT"),
}

LOOKS = {
    "looked_at": "TIMESTAMP",
    **dict.fromkeys(("who", "page", "source", "batch", "table_name", "review_id"), "VARCHAR"),
    "row_number": "BIGINT",
}

RUNS = {
    "run_id": "VARCHAR",
    "source": "VARCHAR",
    "batch": "VARCHAR",
    "status": "VARCHAR",
    "started_at": "TIMESTAMP",
    "finished_at": "TIMESTAMP",
    "steps_run": "BIGINT",
    "steps_reused": "BIGINT",
    "row_counts": "MAP(VARCHAR, BIGINT)",
    "why": "VARCHAR",
}

CHANGES = {
    "source": "VARCHAR",
    "revision": "BIGINT",
    "changed_at": "TIMESTAMP",
    "run_id": "VARCHAR",
    "decision_id": "VARCHAR",
    "batch": "VARCHAR",
    "table_name": "VARCHAR",
    "change": "VARCHAR",
    "row_number": "BIGINT",
    "row_count": "BIGINT",
    "file": "VARCHAR",
    "sheet": "VARCHAR",
    "record_key": "VARCHAR",
    "reason": "VARCHAR",
}

DECISIONS = {
    "decision_id": "VARCHAR",
    "source": "VARCHAR",
    "kind": "VARCHAR",
    "batch": "VARCHAR",
    "table_name": "VARCHAR",
    "row_number": "BIGINT",
    "record_key": "VARCHAR",
    "rule": "VARCHAR",
    "review_id": "VARCHAR",
    "who": "VARCHAR",
    "decided_at": "TIMESTAMP",
    "why": "VARCHAR",
    "reverses": "VARCHAR",
    "reversed_by": "VARCHAR",
    "file": "VARCHAR",
    "sheet": "VARCHAR",
}

VERDICTS = {
    "review_id": "VARCHAR",
    "source": "VARCHAR",
    "table_name": "VARCHAR",
    "record_key": "VARCHAR",
    "other_key": "VARCHAR",
    "verdict": "VARCHAR",
    "who": "VARCHAR",
    "decided_at": "TIMESTAMP",
    "why": "VARCHAR",
    "decision_id": "VARCHAR",
}
