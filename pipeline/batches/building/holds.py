"""What in a step's own result holds a batch."""

from collections.abc import Iterator, Mapping

from pipeline.engine.plan import Step
from pipeline.model.declaration.tables import Table
from pipeline.model.facts.problems import Problem
from pipeline.model.facts.steps import JudgeFacts, LedgerLine, listed_parts
from pipeline.model.rules.declared import Check, Rule, TableTest
from pipeline.model.rules.implied import REPLACED, UNREADABLE_PART, WITHHELD
from pipeline.model.settings.resolving import Settings
from pipeline.store.lake.steps import Manifest

PARTS_NAMED = 10


def holds_of(step: Step, manifest: Manifest, settings: Settings) -> Iterator[Problem]:
    table = step.subject
    for imbalance in manifest.imbalances:
        yield Problem("ledger", table.name, {"imbalance": imbalance})
    for name, stored in manifest.tables.items():
        for breach in stored.breaches:
            yield Problem("contract", table.name, {"output": name, "breach": breach})
    if step.check and step.check.holds:
        yield from failed_check(step.check, table.name, manifest.checked["failing"])
    if step.kind != "judge" or not isinstance(table, Table):
        return
    facts, line = manifest.judged, manifest.judged["ledger"]
    holding = {rule.id for rule in table.rules if isinstance(rule, TableTest) and rule.holds}
    yield from (problem for problem in failed_tests(table, facts) if problem.rule in holding)
    for rule, rows in facts.get("could_not_replace", {}).items():
        yield Problem("unreplaced", table.name, {"rows": rows}, rule)
    if missing := missing_parts(line):
        if unread := sum("problem" in part and not part.get("is_inner") for part in line["parts"]):
            figures = {"missing": unread, "parts": len(listed_parts(line["parts"]))}
            yield Problem("part", table.name, figures, UNREADABLE_PART.id)
        yield from missing[:PARTS_NAMED]
    yield from over_the_threshold(table.name, line["rows_in"], quarantined_by_rule(facts), settings.threshold(table))


def quarantined_by_rule(facts: JudgeFacts) -> dict[str, int]:
    """Returns the quarantined rows that count towards the threshold."""
    not_counted = (WITHHELD.id, REPLACED.id, UNREADABLE_PART.id)
    return {rule: found["held"] for rule, found in facts["rules"].items() if found["held"] and rule not in not_counted}


def over_the_threshold(table: str, rows_in: int, by_rule: Mapping[str, int], limit: float) -> Iterator[Problem]:
    if rows_in and (quarantined := sum(by_rule.values())) / rows_in > limit:
        rules = [{"rule": rule, "rows": rows} for rule, rows in sorted(by_rule.items(), key=lambda each: -each[1])]
        figures = {"quarantined": quarantined, "rows_in": rows_in, "share": quarantined / rows_in, "limit": limit}
        yield Problem("threshold", table, {**figures, "rules": rules})


def missing_parts(line: LedgerLine) -> list[Problem]:
    return [
        Problem("part", line["table"], {"words": part["problem"]}, UNREADABLE_PART.id, remedy=part.get("remedy"))
        for part in line["parts"]
        if "problem" in part
    ]


def failed_check(check: Check, table: str, rows: int) -> list[Problem]:
    return [_failure(check, table, rule_says=check.sentence.rstrip("."), rows=rows)] if rows else []


def failed_tests(table: Table, facts: JudgeFacts) -> list[Problem]:
    tests = (rule for rule in table.rules if isinstance(rule, TableTest))
    return [_failure(test, table.name, words=words) for test in tests for words in facts["tests"].get(test.id, ())]


def _failure(rule: Rule, table: str, **figures: object) -> Problem:
    advice = {part: f"{words.rstrip('.')}." for part, words in (("cause", rule.cause), ("fix", rule.fix)) if words}
    return Problem("test", table, {**figures, **advice}, rule.id)
