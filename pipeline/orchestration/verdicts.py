"""An assessment as the results of Dagster's checks. A failed one must explain itself to someone just woken."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum

import dagster as dg

from pipeline.assessment import Assessment
from pipeline.assessment.drift import DRIFT
from pipeline.assessment.senders import OF_SENDERS
from pipeline.engine.plan import Output, Step, check_step, failing_table
from pipeline.messages import joined, text
from pipeline.model.declaration.source import Source
from pipeline.model.declaration.tables import Table
from pipeline.model.facts.places import number_of, other_row, part_name
from pipeline.model.facts.problems import LOSSES, Problem, Severity
from pipeline.model.facts.steps import COUNTS, SampleRow
from pipeline.model.rules.declared import LookAlike
from pipeline.orchestration.checks import by_id
from pipeline.orchestration.keys import COMPLETE, asset_key, check_name, is_asset, sink_key
from pipeline.orchestration.metadata import Links, Metadata, as_markdown, as_table, in_order
from pipeline.sqltext import literal
from pipeline.store.disk.home import Home
from pipeline.store.exchanges.sinks import last_fed
from pipeline.store.lake.batches import manifest_of
from pipeline.store.lake.steps import Manifest

CHECKS_SHOWN = 4
ROWS_NAMED = 5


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
    evidence: str = ""
    """Where its first rows are, and the likely cause."""
    rows: Metadata = field(default_factory=dict)
    """The part of the metadata that shows the rows."""
    every_row: str = ""
    """For a rule that fired, the query for its findings."""

    def as_result(self) -> dg.AssetCheckResult:
        return dg.AssetCheckResult(
            asset_key=self.key.asset_key,
            check_name=self.key.name,
            passed=self.colour is Colour.GREEN,
            severity=dg.AssetCheckSeverity.ERROR if self.colour is Colour.RED else dg.AssetCheckSeverity.WARN,
            description=as_markdown(self.sentence) or None,
            metadata=self.metadata,
        )


@dataclass(frozen=True)
class BatchChecks:
    source: Source
    assessment: Assessment
    links: Links

    def of(self, step: Step) -> Iterator[Verdict]:
        if not (manifest := self.manifest(step.name)):
            return
        own = [problem for problem in self.assessment.problems if problem.table == step.subject.name]
        for output in (output for output in step.outputs if is_asset(output) and output.name in manifest.tables):
            covered = [o.name for o in step.outputs if o is output or (output.role == "kept" and not is_asset(o))]
            breaches = [p for p in self.assessment.problems if p.code == "contract" and p.figures["output"] in covered]
            rows = self.links.query(f"FROM {self.source.name}_{output.name}")
            counted = {"rows checked": manifest.tables[output.name].rows}
            yield self._verdict(output, "contract", breaches, counted, {"see the rows": rows})
        for check in step.subject.checks if step.kind != "read" and not step.check else ():
            if checked := self.manifest(check_step(step.subject, check)):
                rows = self.links.query(f"FROM {self.source.name}_{failing_table(step.subject, check)}")
                shown = {"see every row": rows, "first rows": as_table(checked.checked["first_rows"])}
                failures = [problem for problem in own if problem.rule == check.id]
                yield self._verdict(step.result, check.id, failures, {"rows": checked.checked["failing"]}, shown)
        if step.kind == "judge" and isinstance(step.subject, Table):
            yield from self._of_rows(step.subject, step.result, manifest, own)

    def _of_rows(self, table: Table, kept: Output, judged: Manifest, own: Sequence[Problem]) -> Iterator[Verdict]:
        def coded(*codes: str) -> list[Problem]:
            return [problem for problem in own if problem.code in codes]

        where = f"source = {literal(self.source.name)} AND table_name = {literal(table.name)}"
        counts = {count.replace("_", " "): judged.judged["ledger"][count] for count in COUNTS[:4]}
        yield self._verdict(kept, "ledger", coded("ledger", "unbalanced"), counts)
        yield self._verdict(kept, "drift", coded(*LOSSES, *DRIFT))
        if table.sender:
            senders = {"see every sender": self.links.query(f"FROM audit.senders WHERE {where}")}
            yield self._verdict(kept, "senders", coded(*OF_SENDERS), shown=senders)
        # A batch has nothing to find with the rules that only another mode implies.
        for rule, parts in by_id([rule for rule in table.every_rule if rule not in table.checks]).items():
            problems = [problem for problem in own if problem.rule == rule]
            figures: Metadata = {"rows": 0}
            shown: Metadata = {}
            first = every_row = ""
            if found := judged.judged["rules"].get(rule):
                figures = {"rows": found["rows"], "share": round(found["rows"] / counts["rows in"], 6)}
                findings = "SELECT file, sheet, row_number, action, message, value FROM audit.findings"
                every_row = f"{findings} WHERE {where} AND rule = {literal(rule)}"
                first = _first_rows(rule, samples := self.links.masked(found["samples"]))
                shown["see every row"] = self.links.query(every_row)
                shown["first rows"] = as_table([self._sample(sample) for sample in samples])
                problems += coded("threshold") if "quarantine" in found["actions"] else []
            elif isinstance(parts[0], LookAlike) and not self.links.settings.look_alikes:
                figures = {"not applied": "The setting look_alikes is off."}
            verdict = self._verdict(kept, rule, problems, figures, shown)
            yield replace(verdict, evidence=joined([first, verdict.evidence]), every_row=every_row)

    def _verdict(
        self,
        output: Output,
        check: str,
        problems: Sequence[Problem],
        figures: Metadata | None = None,
        shown: Metadata | None = None,
    ) -> Verdict:
        """`figures` are recorded in any case, and `shown` only if the check fails."""
        key = dg.AssetCheckKey(asset_key(self.source, output.name), check_name(check))
        if not problems:
            return Verdict(key, metadata=figures or {})
        holds, name = any(problem.severity is Severity.ERROR for problem in problems), self.links.batch.name
        what = self.links.masked(joined([problem.sentence for problem in problems]))
        said = {
            "what failed": what,
            "this batch": text("check", "holds" if holds else "does_not_hold"),
            "likely cause": joined([problem.cause for problem in problems]),
            "what to do": joined([problem.fix for problem in problems]),
        }
        actions = dict.fromkeys(action for problem in problems for action in problem.actions)
        advice = {label: self.links.masked(words) for label, words in said.items() if words}
        advice |= self.links.actions(self.assessment, actions) | (shown or {})
        sentence = text("check", "held" if holds else "found", figures={"batch": name, "what": what})
        metadata = in_order(advice) | self.links.reports | (figures or {})
        cause = said["likely cause"] and text("check", "likely_cause", figures={"cause": said["likely cause"]})
        return Verdict(key, Colour.RED if holds else Colour.AMBER, sentence, metadata, cause, shown or {})

    def manifest(self, step: str) -> Manifest | None:
        return manifest_of(self.links.home, self.assessment.batch, step)

    def _sample(self, sample: SampleRow) -> Metadata:
        file = part_name(sample["file"], sample.get("sheet"))
        record: Metadata = {"file": file, "row": number_of(sample["row"]), "action": text("fate", sample["action"])}
        record |= {f"{header} " if header in record else header: cell for header, cell in sample["cells"].items()}
        if sample["other_row"]:
            is_own = sample["other_batch"] in (None, self.links.batch.name)
            record["compare with"] = f"row {other_row(sample)}" + (
                "" if is_own else f" of batch {sample['other_batch']}"
            )
        return record


def sink_verdict(home: Home, source: Source, name: str) -> Verdict:
    key, warnings = dg.AssetCheckKey(sink_key(source, name), COMPLETE), last_fed(home, source.name, name).warnings
    return Verdict(key, Colour.AMBER, " ".join(warnings)[:20_000]) if warnings else Verdict(key)


def evidence_of(verdicts: Iterable[Verdict]) -> tuple[str, Metadata]:
    """What the red ones among them found, in words and as rows. A check's own page shows only its latest run."""
    red = sorted((each for each in verdicts if each.colour is Colour.RED), key=lambda v: -v.metadata.get("rows", 0))
    named = [(f"{each.key.name} on {each.key.asset_key.path[-1]}", each) for each in red[:CHECKS_SHOWN]]
    rows = {f"{name}: {label}": value for name, each in named for label, value in each.rows.items()}
    return joined([each.evidence for _, each in named]), rows


def _first_rows(rule: str, samples: Sequence[SampleRow]) -> str:
    places = [(part_name(sample["file"], sample.get("sheet")), number_of(sample["row"])) for sample in samples]
    rows = [row for file, row in places if file == places[0][0]][:ROWS_NAMED]
    return text("check", "first_rows", figures={"rule": rule, "file": places[0][0], "rows": rows}) if rows else ""
