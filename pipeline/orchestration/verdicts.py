"""What each check says about one batch. A failed one must explain itself to someone just woken."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import IntEnum

import dagster as dg

from pipeline.batches.advice import ADVICE
from pipeline.batches.drift import Drift
from pipeline.batches.holds import failure_of, missing_parts, percent
from pipeline.batches.senders import SenderWarning
from pipeline.engine.plan import Output, Step, check_step, failing_table
from pipeline.model.facts import COUNTS, CheckFacts, SampleRow
from pipeline.model.implied import UNREADABLE_PART
from pipeline.model.places import number_of, other_row, part_name, some
from pipeline.model.rules import Check, LookAlike, Rule, TableTest
from pipeline.model.source import Source
from pipeline.model.tables import Table
from pipeline.orchestration.checks import by_id
from pipeline.orchestration.keys import asset_key, check_name, is_asset
from pipeline.orchestration.wording import Advice, Metadata, as_markdown, in_order, joined
from pipeline.sqltext import literal
from pipeline.store.holds import LOSSES, Hold
from pipeline.store.steps import Manifest

DONE_TO = {
    "quarantine": "quarantined",
    "exclude": "excluded",
    "correct": "corrected",
    "warn": "kept with a warning",
    "review": "sent to review",
}
HOLDING = "Held: readers still see what they saw before."
NOT_HOLDING = "This check does not hold it."


class Colour(IntEnum):
    GREEN = 0
    AMBER = 1
    """There are findings."""
    RED = 2
    """Somebody must act."""


@dataclass(frozen=True)
class Verdict:
    key: dg.AssetCheckKey
    colour: Colour = Colour.GREEN
    sentence: str = ""
    metadata: Metadata = field(default_factory=dict)

    @property
    def severity(self) -> dg.AssetCheckSeverity:
        return dg.AssetCheckSeverity.ERROR if self.colour is Colour.RED else dg.AssetCheckSeverity.WARN

    @property
    def description(self) -> str | None:
        return as_markdown(self.sentence) or None

    def as_result(self) -> dg.AssetCheckResult:
        return dg.AssetCheckResult(
            asset_key=self.key.asset_key,
            check_name=self.key.name,
            passed=self.colour is Colour.GREEN,
            severity=self.severity,
            description=self.description,
            metadata=self.metadata,
        )


@dataclass(frozen=True)
class Evidence:
    """One batch, in a run or as it is stored."""

    source: Source
    advice: Advice
    manifest_of: Callable[[str], Manifest | None]
    holds: Sequence[Hold]
    drift_in: Callable[[Table], Sequence[Drift]]
    senders_of: Callable[[Table], Sequence[SenderWarning]]

    def verdicts(self, step: Step) -> Iterator[Verdict]:
        if not (manifest := self.manifest_of(step.name)):
            return
        for output in (output for output in step.outputs if is_asset(output) and output.name in manifest.tables):
            yield self._contract(step, manifest, output)
        for check in step.subject.checks if step.kind in ("judge", "derive") else ():
            if checked := self.manifest_of(check_step(step.subject, check)):
                yield self._check(step, check, checked.checked)
        if step.kind == "judge" and isinstance(table := step.subject, Table):
            kept = asset_key(self.source, step.output("kept").name)
            yield self._ledger(dg.AssetCheckKey(kept, "ledger"), table, manifest)
            yield self._drift(dg.AssetCheckKey(kept, "drift"), table)
            if table.sender:
                yield self._senders(dg.AssetCheckKey(kept, "senders"), table)
            # A batch has nothing to find with the rules that only another mode implies.
            for rule_id, parts in by_id(table.every_rule).items():
                key = dg.AssetCheckKey(kept, check_name(rule_id))
                if isinstance(test := parts[0], TableTest):
                    yield self._test(key, table, manifest, test)
                elif rule_id == UNREADABLE_PART.id:
                    yield self._parts(key, table, manifest)
                elif not isinstance(test, Check):
                    yield self._rule(key, table, manifest, parts)

    def _failed(self, key: dg.AssetCheckKey, holding: object, what: str, advice: Metadata, **more: float) -> Verdict:
        name = self.advice.batch.name
        sentence = f"Batch {name} is held. {what}" if holding else f"In batch {name}: {what}"
        metadata = in_order(advice) | self.advice.reports | more
        return Verdict(key, Colour.RED if holding else Colour.AMBER, sentence, metadata)

    def _holds(self, table: Table, *kinds: str) -> list[Hold]:
        return [hold for hold in self.holds if hold.table == table.name and hold.kind in kinds]

    def _contract(self, step: Step, manifest: Manifest, output: Output) -> Verdict:
        key, tables = dg.AssetCheckKey(asset_key(self.source, output.name), "contract"), manifest.tables
        covered = [o.name for o in step.outputs if o is output or (output.role == "kept" and not is_asset(o))]
        faults = " ".join(
            f"{name}: {breach}." for name in covered if name in tables for breach in tables[name].breaches
        )
        advice: Metadata = {"rows checked": tables[output.name].rows}
        if not faults:
            return Verdict(key, metadata=advice)
        advice |= {
            "what failed": faults,
            "likely cause": "The source's rules or SQL let through something that its columns or key forbid.",
            "what to do": "Mend the declaration and run again. Readers still see what they saw before.",
            "see the rows": self.advice.query(f"FROM {self.source.name}_{output.name}"),
        }
        return self._failed(key, True, faults, advice | self.advice.rerun())

    def _ledger(self, key: dg.AssetCheckKey, table: Table, judged: Manifest) -> Verdict:
        manifests = filter(None, (self.manifest_of(f"read.{table.name}"), judged))
        faults = " ".join(f"{imbalance}." for manifest in manifests for imbalance in manifest.imbalances)
        faults += " ".join(hold.sentence for hold in self._holds(table, "unbalanced"))
        advice: Metadata = {count.replace("_", " "): judged.judged["ledger"][count] for count in COUNTS[:4]}
        if not faults:
            return Verdict(key, metadata=advice)
        advice |= {
            "what failed": faults,
            "likely cause": "A fault in healthpipe or in the disk, not in the delivery.",
            "what to do": "Run again, and report a bug if it recurs. Readers still see what they saw before.",
        }
        return self._failed(key, True, faults, advice | self.advice.rerun("--force"))

    def _drift(self, key: dg.AssetCheckKey, table: Table) -> Verdict:
        holds, found = self._holds(table, *LOSSES), self.drift_in(table)
        if not holds and not found:
            return Verdict(key)
        what = " ".join([*(hold.sentence for hold in holds), *(drift["sentence"] for drift in found)])
        kinds = [*(hold.kind for hold in holds), *(drift["kind"] for drift in found)]
        advice: Metadata = {
            "what failed": what,
            "this batch": HOLDING if holds else NOT_HOLDING,
            "likely cause": joined([ADVICE[kind].cause for kind in kinds]),
        }
        if not holds:
            advice["what to do"] = "Ask the sender what changed."
            return self._failed(key, False, what, advice | self.advice.undo("if it is wrong, take it back"))
        if "dropped" in kinds:
            advice["what to do"] = "Say which is meant: a new batch, or a replacement."
            advice |= self.advice.as_a_new_batch() | self.advice.accept(
                "or replace the published rows, which readers lose"
            )
        else:
            advice["what to do"] = joined([ADVICE[hold.kind].next_step for hold in holds])
            advice |= self.advice.rerun() | self.advice.accept("or publish it, and readers lose those rows")
        return self._failed(key, True, what, advice)

    def _senders(self, key: dg.AssetCheckKey, table: Table) -> Verdict:
        if not (found := self.senders_of(table)):
            return Verdict(key)
        what = joined([warning["sentence"] for warning in found])
        where = f"source = {literal(self.source.name)} AND table_name = {literal(table.name)}"
        advice: Metadata = {
            "what failed": what,
            "this batch": NOT_HOLDING,
            "likely cause": "A file that is late or incomplete, or a sender whose name is spelt in a new way.",
            "what to do": "Ask those senders, and run the batch again with what they send.",
            "see every sender": self.advice.query(f"FROM audit.senders WHERE {where}"),
        }
        return self._failed(key, False, what, advice, senders=len(found))

    def _test(self, key: dg.AssetCheckKey, table: Table, manifest: Manifest, test: TableTest) -> Verdict:
        if not (what := " ".join(manifest.judged["tests"].get(test.id, ()))):
            return Verdict(key)
        holding = any(hold.rule == test.id for hold in self._holds(table, "test"))
        advice: Metadata = {
            "what failed": what,
            "this batch": HOLDING if holding else NOT_HOLDING,
            "likely cause": test.cause,
            "what to do": test.fix,
        }
        return self._failed(
            key, holding, what, advice | (self.advice.accept("or publish it as it is") if holding else {})
        )

    def _check(self, step: Step, check: Check, found: CheckFacts) -> Verdict:
        table, key = step.subject, dg.AssetCheckKey(asset_key(self.source, step.result.name), check_name(check.id))
        if not found["failing"]:
            return Verdict(key, metadata={"rows": 0})
        holding = any((hold.kind, hold.table, hold.rule) == ("test", table.name, check.id) for hold in self.holds)
        what = failure_of(check, table.name, found["failing"])
        advice: Metadata = {
            "what failed": what,
            "this batch": HOLDING if holding else NOT_HOLDING,
            "likely cause": joined([check.cause]) or "The check does not say.",
            "what to do": joined([check.fix]) or "Look at the rows, and ask the sender.",
            "see every row": self.advice.query(f"FROM {self.source.name}_{failing_table(table, check)}"),
        }
        advice |= self.advice.rerun() | self.advice.accept("or publish it as it is") if holding else {}
        advice["first rows"] = _as_table(found["first_rows"])
        return self._failed(key, holding, what, advice, rows=found["failing"])

    def _parts(self, key: dg.AssetCheckKey, table: Table, manifest: Manifest) -> Verdict:
        if not (missing := missing_parts(manifest.judged["ledger"])):
            return Verdict(key)
        holding, what = self._holds(table, "part"), some(missing, " ")
        advice: Metadata = {
            "what failed": what,
            "this batch": HOLDING if holding else "It was accepted, and readers have none of those parts' rows.",
            "likely cause": f"{UNREADABLE_PART.cause}.",
            "what to do": f"{UNREADABLE_PART.fix}.",
        }
        advice |= self.advice.rerun() | (self.advice.accept("or publish the other parts") if holding else {})
        return self._failed(key, holding, what, advice, parts=len(missing))

    def _rule(self, key: dg.AssetCheckKey, table: Table, manifest: Manifest, parts: Sequence[Rule]) -> Verdict:
        rule_id, rows_in = parts[0].id, manifest.judged["ledger"]["rows_in"]
        if not (found := manifest.judged["rules"].get(rule_id)):
            off = isinstance(parts[0], LookAlike) and not self.advice.settings.look_alikes
            return Verdict(key, metadata={"not applied": "The setting look_alikes is off."} if off else {"rows": 0})
        over = [hold for hold in self._holds(table, "unreplaced") if hold.rule == rule_id]
        over += self._holds(table, "threshold") if "quarantine" in found["actions"] else []
        done = ", ".join(f"{rows:,} {DONE_TO[action]}" for action, rows in found["actions"].items())
        often = f"{found['rows']:,} of {rows_in:,} rows of {table.name} ({percent(found['rows'], rows_in)}): {done}."
        many = len(found["messages"]) > 1
        what = joined([m["message"] + (f" ({m['rows']:,})" if many else "") for m in found["messages"]])
        findings = "SELECT file, sheet, row_number, action, message, value FROM audit.findings"
        where = (
            f"source = {literal(self.source.name)} AND table_name = {literal(table.name)} AND rule = {literal(rule_id)}"
        )
        advice: Metadata = {
            "what failed": what,
            "how often": often,
            "this batch": f"{HOLDING} {over[0].sentence}" if over else NOT_HOLDING,
            "likely cause": joined([part.cause for part in parts]) or "The rule does not say.",
            "what to do": joined([part.next_step for part in parts]),
            "see every row": self.advice.query(f"{findings} WHERE {where}"),
        }
        if over:
            advice |= self.advice.rerun() | self.advice.accept("or publish without them")
        advice["first rows"] = self._samples(found["samples"], with_cells="masked" in found)
        share = round(found["rows"] / rows_in, 6)
        return self._failed(key, over, f"{what} {often}", advice, rows=found["rows"], share=share)

    def _samples(self, samples: Sequence[SampleRow], *, with_cells: bool) -> dg.TableMetadataValue:
        records = []
        for sample in samples:
            file = part_name(sample["file"], sample.get("sheet"))
            record: Metadata = {"file": file, "row": number_of(sample["row"]), "action": DONE_TO[sample["action"]]}
            cells = sample["cells"] if with_cells else {}
            record |= {f"{header} " if header in record else header: cell for header, cell in cells.items()}
            if any(other["other_row"] for other in samples):
                is_own = sample["other_batch"] in (None, self.advice.batch.name)
                batch = "" if is_own else f" of batch {sample['other_batch']}"
                record["compare with"] = f"row {other_row(sample)}{batch}" if sample["other_row"] else ""
            records.append(record)
        return _as_table(records)


def _as_table(records: Sequence[Metadata]) -> dg.TableMetadataValue:
    schema = dg.TableSchema([dg.TableColumn(column) for column in records[0]])
    return dg.MetadataValue.table([dg.TableRecord(record) for record in records], schema)
