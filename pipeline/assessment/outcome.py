"""An assessment and the counts behind it, as `run --json` prints them."""

import shlex
from collections.abc import Iterator, Mapping
from typing import NotRequired, TypedDict

from pipeline.assessment import Assessment
from pipeline.assessment.actions import arguments_for, words_for
from pipeline.assessment.drift import DRIFT
from pipeline.assessment.senders import OF_SENDERS
from pipeline.batches.building.holds import failed_check, missing_parts
from pipeline.batches.kinds import kind_of
from pipeline.batches.publishing.changes import Change
from pipeline.engine.plan import check_step, failing_table
from pipeline.model.declaration.source import Source
from pipeline.model.declaration.tables import Table
from pipeline.model.facts.problems import Problem
from pipeline.model.facts.steps import MERGED, CheckFacts, JudgeFacts, LedgerLine, listed_parts
from pipeline.model.rules.declared import Check, Unique
from pipeline.model.rules.implied import ERASED, NOT_A_RECORD, REPLACED, WITHHELD
from pipeline.store.disk.home import Home
from pipeline.store.lake.batches import State, finished_steps
from pipeline.store.lake.steps import Manifest


class RuleOutcome(TypedDict):
    rule: str
    table: str
    action: str
    rows: int
    says: list[str]


class CheckOutcome(CheckFacts):
    check: str
    table: str
    holds: bool
    says: str
    cause: str
    fix: str
    rows_in: str
    """The SQL name of the table that has them all."""


class ProblemOutcome(TypedDict):
    code: str
    table: str
    rule: str | None
    severity: str
    figures: Mapping[str, object]
    actions: list[str]
    says: str


class Outcome(TypedDict):
    source: str
    batch: str
    as_of: str
    status: State
    label: str
    """As `status`, or `superseded`."""
    for_readers: str
    problems: list[ProblemOutcome]
    next_steps: dict[str, str]
    """The command for each action that would deal with them, under its label."""
    why: list[str]
    """This, `drift`, `senders`, `notes` and `missing_parts` each put some of the problems into words."""
    readers_see: bool
    hidden_by: str | None
    """The newer snapshot that readers see, if this batch is published and they do not see it."""
    tables: list[LedgerLine]
    rules: list[RuleOutcome]
    checks: list[CheckOutcome]
    drift: list[dict[str, str]]
    senders: list[dict[str, str]]
    derived: dict[str, int]
    notes: list[str]
    missing_parts: list[str]
    upload: NotRequired[dict[str, int]]


class Corrections(TypedDict):
    """What one returned workbook did. No sentence holds a value."""

    file: str
    batch: str
    summary: str
    decisions: list[str]
    cells: int
    kept: int
    """Of the corrected rows, those that are kept now."""
    still_out: list[str]
    still_wrong: list[str]
    """A sentence for each edited cell of a kept row that has a finding all the same."""
    not_taken: list[str]


class RunOutcome(Outcome):
    run_id: str
    reports: str
    steps_reused: list[str]
    ignored_files: list[str]
    changes: list[Change]
    workbooks: list[Corrections]
    """If returned workbooks were handed in, and no delivery."""


def outcome_of(home: Home, source: Source, assessment: Assessment) -> Outcome:
    batch, problems = assessment.batch, assessment.problems
    manifests = {manifest.step: manifest for manifest in finished_steps(home, batch).values()}
    judged = [(t, manifests[f"judge.{t.name}"].judged) for t in source.tables if f"judge.{t.name}" in manifests]
    failures = [problem for problem in problems if problem.code == "test" and not problem.holds]
    outcome = Outcome(
        source=source.name,
        batch=batch.name,
        as_of=batch.as_of,
        status=assessment.state,
        label=assessment.label,
        for_readers=assessment.for_readers,
        next_steps=next_steps_of(assessment),
        problems=[_as_json(problem) for problem in problems],
        why=assessment.why,
        readers_see=assessment.readers == "this_run",
        hidden_by=assessment.superseded_by,
        tables=[facts["ledger"] | {"parts": listed_parts(facts["ledger"]["parts"])} for _, facts in judged],
        rules=[rule for table, facts in judged for rule in _rules(table, facts)],
        checks=list(checks_in(source, manifests)),
        drift=[{"kind": each.code, "sentence": each.sentence} for each in problems if each.code in DRIFT],
        senders=[{"kind": e.code, "table": e.table, "sentence": e.sentence} for e in problems if e.code in OF_SENDERS],
        derived={name: t.rows for m in manifests.values() for name, t in m.tables.items() if t.role == "derived"},
        notes=list(dict.fromkeys(each.sentence for each in (*assessment.notes, *failures))),
        missing_parts=[part.sentence for _, facts in judged for part in missing_parts(facts["ledger"])],
    )
    if kind_of(source, batch).answers_its_uploader and judged and judged[0][0] is source.tables[0]:
        outcome["upload"] = upload_counts(*judged[0])
    return outcome


def next_steps_of(assessment: Assessment, home: Home | None = None) -> dict[str, str]:
    """Returns the command for each advised action.

    Without the home they name no folder, as suits a file that may be forwarded.
    """
    commands = {action: arguments_for(action, assessment, home) for action in assessment.advised}
    return {words_for(a, assessment.batch): shlex.join(["healthpipe", *words]) for a, words in commands.items()}


def _as_json(problem: Problem) -> ProblemOutcome:
    return ProblemOutcome(
        code=problem.code,
        table=problem.table,
        rule=problem.rule,
        severity=problem.severity.name.lower(),
        figures=problem.figures,
        actions=list(problem.actions),
        says=problem.sentence,
    )


def checks_in(source: Source, manifests: Mapping[str, Manifest]) -> Iterator[CheckOutcome]:
    for table in (*source.tables, *source.derived):
        for check in (check for check in table.checks if check_step(table, check) in manifests):
            facts = manifests[check_step(table, check)].checked
            yield CheckOutcome(
                check=check.id,
                table=table.name,
                holds=check.holds,
                says=next(
                    (each.sentence for each in failed_check(check, table.name, facts["failing"])), check.sentence
                ),
                cause=check.cause,
                fix=check.fix,
                rows_in=f"{source.name}_{failing_table(table, check)}",
                **facts,
            )


def _rules(table: Table, facts: JudgeFacts) -> Iterator[RuleOutcome]:
    """Declared rules are listed even when quiet; implied ones only when they fire."""
    pairs: list[tuple[str, str]] = [(r.id, r.action) for r in table.rules if not isinstance(r, Check)]
    pairs += [(rule, action) for rule, found in facts["rules"].items() for action in found["actions"]]
    for rule, action in dict.fromkeys(pairs):
        found = facts["rules"].get(rule)
        says = [each["message"] for each in found["messages"] if each["action"] == action] if found else []
        rows = found["actions"].get(action, 0) if found else 0
        yield RuleOutcome(rule=rule, table=table.name, action=action, rows=rows, says=says)


def upload_counts(table: Table, facts: JudgeFacts) -> dict[str, int]:
    """Counts an upload's rows, each once, under its first problem."""
    line = facts["ledger"]
    removed = {rule: found["removed"] for rule, found in facts["rules"].items()}
    duplicates = sum(removed.get(id, 0) for id in {rule.id for rule in table.rules if isinstance(rule, Unique)})
    withheld, replaced = removed.get(WITHHELD.id, 0), removed.get(REPLACED.id, 0)
    others = {"not_records": removed.get(NOT_A_RECORD, 0), "erased": removed.get(ERASED.id, 0)}
    return {
        "rows": line["rows_in"],
        "inserted": line.get("inserted", line["kept"]),
        **{str(count): line[count] for count in MERGED[1:] if line.get(count)},
        "duplicates": duplicates,
        "invalid": line["quarantined"] - duplicates - withheld - replaced,
        "withheld": withheld,
        "replaced": replaced,
        "already_loaded": line["excluded"] - sum(others.values()),
    } | {what: rows for what, rows in others.items() if rows}
