"""What in a step's own result holds a batch."""

from collections.abc import Iterator

from pipeline.engine.plan import Step
from pipeline.model.facts import LedgerLine
from pipeline.model.implied import REPLACED, UNREADABLE_PART, WITHHELD
from pipeline.model.rules import Check, TableTest
from pipeline.model.settings import Settings
from pipeline.model.tables import Table
from pipeline.store.holds import Hold
from pipeline.store.steps import Manifest

PROBLEMS_NAMED = 10


def percent(part: float, whole: float = 1) -> str:
    share = 100 * part / whole if whole else 0
    return "under 0.01%" if 0 < share < 0.01 else f"{round(share, 2):g}%"


def missing_parts(line: LedgerLine) -> list[str]:
    """A sentence for each, which starts with its name."""
    return [part["problem"] for part in line.get("parts", ()) if "problem" in part]


def failure_of(check: Check, table: str, rows: int) -> str:
    counted = f"{rows:,} {'row' if rows == 1 else 'rows'}"
    return f"{check.sentence.rstrip('.')}: the check {check.id} on {table} returns {counted}."


def holds_of(step: Step, manifest: Manifest, settings: Settings) -> Iterator[Hold]:
    table = step.subject
    for imbalance in manifest.imbalances:
        yield Hold("ledger", table.name, f"The ledger of {table.name} does not add up: {imbalance}.")
    for name, stored in manifest.tables.items():
        for breach in stored.breaches:
            yield Hold("contract", name, f"{name} breaks its contract: {breach}.")
    if step.check and step.check.holds and (failing := manifest.checked["failing"]):
        yield Hold("test", table.name, failure_of(step.check, table.name, failing), step.check.id)
    if step.kind != "judge" or not isinstance(table, Table):
        return
    line, rules = manifest.judged["ledger"], manifest.judged["rules"]
    for test in (rule for rule in table.rules if isinstance(rule, TableTest) and rule.holds):
        yield from (Hold("test", table.name, each, test.id) for each in manifest.judged["tests"].get(test.id, ()))
    for rule, rows in manifest.judged.get("could_not_replace", {}).items():
        sentence = (
            f'Rule {rule} has keep="last", but cannot take out a published row: {rows:,} rows of {table.name} lost to '
            "an earlier batch's. To let a later row replace its record, use mode merge with these columns as the key. "
            "To keep the earlier rows, accept the batch."
        )
        yield Hold("unreplaced", table.name, sentence, rule)
    if missing := missing_parts(line):
        lead = f"{len(missing):,} of the {len(line['parts']):,} parts of {table.name} cannot be read."
        yield Hold("part", table.name, " ".join([lead, *missing[:PROBLEMS_NAMED]]), UNREADABLE_PART.id)
    # Every row of a returned workbook had a fault, so those that still have one say nothing about the others.
    limit = 1 if line.get("mended") else settings.threshold(table)
    settled = sum(rules[rule.id]["removed"] for rule in (WITHHELD, REPLACED, UNREADABLE_PART) if rule.id in rules)
    if line["rows_in"] and (line["quarantined"] - settled) / line["rows_in"] > limit:
        yield Hold(
            "threshold",
            table.name,
            f"{line['quarantined']:,} of {line['rows_in']:,} rows of {table.name} are quarantined "
            f"({percent(line['quarantined'], line['rows_in'])}), over the limit of {percent(limit)}.",
        )
