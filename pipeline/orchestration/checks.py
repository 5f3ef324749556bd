"""One asset check per rule, contract and ledger. A failed one must explain itself to someone just woken."""

import re
import shlex
from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import quote

import dagster as dg

from pipeline.batches.drift import CAUSES
from pipeline.batches.holds import percent
from pipeline.batches.run import Run
from pipeline.engine.plan import Output, Plan, Step
from pipeline.model.facts import COUNTS, SampleRow
from pipeline.model.implied import Decided
from pipeline.model.rules import LookAlike, Rule, TableTest
from pipeline.model.tables import Table
from pipeline.orchestration.keys import asset_key, check_name, is_asset, partitions
from pipeline.sqltext import literal

Metadata = dict[str, Any]
DONE_TO = {
    "quarantine": "quarantined",
    "exclude": "excluded",
    "correct": "corrected",
    "warn": "kept with a warning",
    "review": "sent to review",
}
NOT_HOLDING = "This check does not hold it."
CONTRACT = "Every row has the declared columns, types and values, and no key repeats."
DRIFT = "Row count, quarantine share, empty cells, columns and distributions are like the earlier batches'."
LEDGER = "Rows in = kept + quarantined + excluded, counted from the written files."


def check_specs(plan: Plan, step: Step, *, append: bool) -> Iterator[dg.AssetCheckSpec]:
    def spec(output: Output, name: str, description: str) -> dg.AssetCheckSpec:
        key = asset_key(plan.source, output.name)
        return dg.AssetCheckSpec(
            name, asset=key, description=description, blocking=True, partitions_def=partitions(plan.source)
        )

    for output in filter(is_asset, step.outputs):
        yield spec(output, "contract", CONTRACT)
    if step.kind == "judge" and isinstance(step.subject, Table):
        yield spec(step.output("kept"), "ledger", LEDGER)
        yield spec(step.output("kept"), "drift", DRIFT)
        for rule_id, parts in _by_id(step.subject.all_rules(append=append)).items():
            yield spec(step.output("kept"), check_name(rule_id), as_markdown(_joined([p.sentence for p in parts], 4)))


def check_results(run: Run, step: Step) -> Iterator[dg.AssetCheckResult]:
    for output in filter(is_asset, step.outputs):
        yield _contract(run, step, output)
    if step.kind == "judge" and isinstance(step.subject, Table):
        yield _ledger(run, step)
        yield _drift(run, step, step.subject)
        # A batch that is not appended has nothing to find with the rules that only appending implies.
        for parts in _by_id(step.subject.all_rules(append=True)).values():
            first = parts[0]
            yield _test(run, step, first) if isinstance(first, TableTest) else _rule(run, step, step.subject, parts)


def _by_id(rules: Sequence[Rule]) -> dict[str, list[Rule]]:
    grouped: dict[str, list[Rule]] = {}
    for rule in rules:
        if not isinstance(rule, Decided):
            grouped.setdefault(rule.id, []).append(rule)
    return grouped


def _joined(sentences: Sequence[str], most: int = 20) -> str:
    distinct = [sentence.rstrip(".") + "." for sentence in dict.fromkeys(sentences) if sentence]
    return " ".join(distinct[:most]) + (f" And {len(distinct) - most} more." if len(distinct) > most else "")


def as_markdown(text: str) -> str:
    """Dagster renders descriptions as Markdown. Metadata text and table cells it leaves alone."""
    return re.sub(r"([\\`*_{}\[\]<>#|!~&:@])", r"\\\1", text)


def report_links(run: Run) -> Metadata:
    """A browser will not follow a link from a web page to a file, so the console serves the report too."""
    page = f"{run.settings.console_url.rstrip('/')}/batch/{run.source.name}/{quote(run.batch.name, safe='')}"
    file = run.runtime.home.reports(run.source.name, run.batch.name) / "report.html"
    return {"report": dg.MetadataValue.path(file), "report in the console": dg.MetadataValue.url(page)}


def _in_order(metadata: Metadata) -> Metadata:
    """Dagster sorts the labels, so they are numbered."""
    return {f"{number}. {label}": value for number, (label, value) in enumerate(metadata.items(), 1)}


def _command(run: Run, *words: str) -> str:
    return shlex.join(["healthpipe", *words, "--home", str(run.runtime.home.root)])


def _query(run: Run, sql: str) -> str:
    # Double quotes read better around SQL, and the names in it need no escaping.
    return f'{_command(run, "sql", "--batch", run.batch.name)} "{sql}"'


def _rerun(run: Run, *more: str) -> str:
    settings = [word for pair in run.batch.overrides.items() for word in ("--set", "=".join(pair))]
    path = str(run.runtime.home.root / run.batch.path)
    return _command(run, "run", run.source.name, path, "--batch", run.batch.name, *settings, *more)


def _blocking(run: Run, output: Output, name: str, faults: list[str], advice: Metadata) -> dg.AssetCheckResult:
    return dg.AssetCheckResult(
        asset_key=asset_key(run.source, output.name),
        check_name=name,
        passed=not faults,
        severity=dg.AssetCheckSeverity.ERROR,
        description=as_markdown(f"Batch {run.batch.name} is held. {' '.join(faults)}") if faults else None,
        metadata=_in_order(advice) | report_links(run) if faults else advice,
    )


def _contract(run: Run, step: Step, output: Output) -> dg.AssetCheckResult:
    tables = run.build.finished[step.name].tables
    covered = [o.name for o in step.outputs if o is output or (output.role == "kept" and not is_asset(o))]
    faults = [f"{name}: {breach}." for name in covered for breach in tables[name].breaches]
    advice: Metadata = {"rows checked": tables[output.name].rows}
    if faults:
        advice |= {
            "what failed": " ".join(faults),
            "likely cause": "The source's rules or SQL let through something that its columns or key forbid.",
            "what to do": "Mend the declaration and run again. Readers still see the last published batch.",
            "see the rows": _query(run, f"FROM {run.source.name}_{output.name}"),
            "run again": _rerun(run),
        }
    return _blocking(run, output, "contract", faults, advice)


def _ledger(run: Run, step: Step) -> dg.AssetCheckResult:
    manifests = [run.build.ensure(run.build.plan.steps[f"read.{step.subject.name}"]), run.build.finished[step.name]]
    faults = [f"{imbalance}." for manifest in manifests for imbalance in manifest.imbalances]
    line = manifests[1].judged["ledger"]
    advice: Metadata = {count.replace("_", " "): line[count] for count in COUNTS[:4]}
    if faults:
        advice |= {
            "what failed": " ".join(faults),
            "likely cause": "A fault in healthpipe or in the disk, not in the delivery.",
            "what to do": "Run again, and report a bug if it recurs. Readers still see the last published batch.",
            "run again": _rerun(run, "--force"),
        }
    return _blocking(run, step.output("kept"), "ledger", faults, advice)


def _drift(run: Run, step: Step, table: Table) -> dg.AssetCheckResult:
    shrunk = [hold.sentence for hold in run.build.holds_of(step) if hold.kind in ("shrunk", "dropped")]
    found = run.build.drift(table)
    causes = " ".join(dict.fromkeys([CAUSES["rows"]] * len(shrunk) + [CAUSES[drift["kind"]] for drift in found]))
    fix = "Ask the sender what changed. If a published batch is wrong, `healthpipe undo` takes it back."
    return _whole_table(run, step, "drift", [*shrunk, *(d["sentence"] for d in found)], bool(shrunk), causes, fix)


def _test(run: Run, step: Step, test: TableTest) -> dg.AssetCheckResult:
    failures = run.build.finished[step.name].judged["tests"][test.id]
    holding = any(hold.rule == test.id for hold in run.build.holds_of(step))
    return _whole_table(run, step, check_name(test.id), failures, holding, test.cause, test.fix)


def _whole_table(
    run: Run, step: Step, name: str, failures: Sequence[str], holding: bool, cause: str, fix: str
) -> dg.AssetCheckResult:
    advice = {
        "what failed": " ".join(failures),
        "this batch": "Held: readers still see the last published batch." if holding else NOT_HOLDING,
        "likely cause": cause,
        "what to do": fix,
    }
    if holding:
        advice["or publish it as it is"] = _command(run, "accept", run.source.name, run.batch.name)
    return dg.AssetCheckResult(
        asset_key=asset_key(run.source, step.output("kept").name),
        check_name=name,
        passed=not failures,
        severity=dg.AssetCheckSeverity.ERROR if holding else dg.AssetCheckSeverity.WARN,
        description=as_markdown(f"{'Batch held. ' * holding}{' '.join(failures)}") or None,
        metadata=_in_order(advice) | report_links(run) if failures else {},
    )


def _rule(run: Run, step: Step, table: Table, parts: Sequence[Rule]) -> dg.AssetCheckResult:
    manifest = run.build.finished[step.name]
    rule_id = parts[0].id
    check = {"asset_key": asset_key(run.source, step.output("kept").name), "check_name": check_name(rule_id)}
    if not (found := manifest.judged["rules"].get(rule_id)):
        off = isinstance(parts[0], LookAlike) and not run.settings.look_alikes
        quiet = {"not applied": "The setting look_alikes is off."} if off else {"rows": 0}
        return dg.AssetCheckResult(passed=True, metadata=quiet, **check)  # type: ignore[arg-type]

    rows_in = manifest.judged["ledger"]["rows_in"]
    over = [hold.sentence for hold in run.build.holds_of(step) if hold.kind == "threshold"]
    holding = bool(over) and "quarantine" in found["actions"] and run.build.kind.is_real
    done = ", ".join(f"{rows:,} {DONE_TO[action]}" for action, rows in found["actions"].items())
    often = f"{found['rows']:,} of {rows_in:,} rows of {table.name} ({percent(found['rows'], rows_in)}): {done}."
    effect = f"Held: readers still see the last published batch. {over[0]}" if holding else NOT_HOLDING
    many = len(found["messages"]) > 1
    what = _joined([m["message"] + (f" ({m['rows']:,})" if many else "") for m in found["messages"]])
    findings = "SELECT file, row_number, action, message, value FROM audit.findings"
    where = f"source = {literal(run.source.name)} AND table_name = {literal(table.name)} AND rule = {literal(rule_id)}"
    metadata: Metadata = {
        "what failed": what,
        "how often": often,
        "this batch": effect,
        "likely cause": _joined([part.cause for part in parts]) or "The rule does not say.",
        "what to do": _joined([part.fix for part in parts]) or "Mend these rows at the source, and deliver again.",
        "see every row": _query(run, f"{findings} WHERE {where}"),
    }
    if holding:
        metadata["run again"] = _rerun(run)
        metadata["or publish without them"] = _command(run, "accept", run.source.name, run.batch.name)
    metadata["first rows"] = _samples(run, found["samples"])
    return dg.AssetCheckResult(
        passed=False,
        severity=dg.AssetCheckSeverity.ERROR if holding else dg.AssetCheckSeverity.WARN,
        description=as_markdown(f"{'Batch held. ' if holding else ''}{what} {often}"),
        metadata=_in_order(metadata)
        | report_links(run)
        | {"rows": found["rows"], "share": round(found["rows"] / rows_in, 6)},
        **check,  # type: ignore[arg-type]
    )


def _samples(run: Run, samples: Sequence[SampleRow]) -> dg.TableMetadataValue:
    records = []
    for sample in samples:
        record: Metadata = {"file": sample["file"], "row": sample["row"], "action": DONE_TO[sample["action"]]}
        record |= {f"{header} " if header in record else header: cell for header, cell in sample["cells"].items()}
        if any(other["other_row"] for other in samples):
            batch = "" if sample["other_batch"] in (None, run.batch.name) else f" of batch {sample['other_batch']}"
            record["compare with"] = f"row {sample['other_row']}{batch}" if sample["other_row"] else ""
        records.append(record)
    schema = dg.TableSchema([dg.TableColumn(column) for column in records[0]])
    return dg.MetadataValue.table([dg.TableRecord(record) for record in records], schema)
