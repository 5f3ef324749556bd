"""What the batch report says. It is bounded by the number of rules, however many findings there are."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import TypedDict, cast

from pipeline.assessment import Assessment, Assessor
from pipeline.assessment.actions import batch_address
from pipeline.assessment.earlier import TableFacts, earlier_facts
from pipeline.assessment.outcome import CheckOutcome, checks_in
from pipeline.assessment.periods import Reports
from pipeline.assessment.sender_labels import SenderLabels
from pipeline.assessment.senders import rank_of_share
from pipeline.batches.kinds import kind_of
from pipeline.batches.view import BatchView
from pipeline.engine.drill.score import SCORE
from pipeline.messages import first_of
from pipeline.model.declaration.tables import Table
from pipeline.model.facts.steps import COUNTS, LedgerLine, PartLine, ScoreFacts, listed_parts
from pipeline.model.rules.declared import LookAlike, OfWholeTable, Rule
from pipeline.model.rules.implied import REPLACED
from pipeline.report.feedback import rows_to_correct
from pipeline.report.headlines import HeadlineReport, headlines_of
from pipeline.report.samples import CorrectedCell, Pair, RemovedRow, Samples
from pipeline.store.disk.files import now
from pipeline.store.lake.batches import find_batch, finished_steps

SENTENCES_SHOWN = 6
STAGES = ("raw", "text", "typed", "kept", "derived")


class RuleReport(TypedDict):
    id: str
    table: str
    rows: int
    rows_in: int
    removed: int
    actions: Counter[str]
    says: list[str]
    more_sentences: int
    cause: str
    fix: str
    held_for: list[str]
    held_fix: str
    """Of the parts that quarantine, which may say something else than those that correct or warn."""
    trend: list[tuple[str, int]]
    quarantined: list[RemovedRow]
    corrections: list[CorrectedCell]


class SenderReport(TypedDict):
    name: str
    rows_in: int
    flagged: int
    trend: list[tuple[str, float]]
    """The percentage of its rows that were flagged, by batch or by period."""


class Report(TypedDict):
    source: str
    batch: str
    assessment: Assessment
    console: str
    """The address of its page there."""
    written: str
    identifying: bool
    totals: Counter[str]
    ledger: dict[str, Counter[str]]
    parts: dict[str, list[PartLine]]
    """Of the tables that have several."""
    merged: list[LedgerLine]
    stages: dict[str, dict[str, int]]
    notes: list[str]
    rules: list[RuleReport]
    quiet_rules: list[RuleReport]
    rules_off: list[str]
    checks: list[CheckOutcome]
    senders: dict[str, list[SenderReport]]
    """By table, the worst first."""
    pairs: list[Pair]
    drill: ScoreFacts | None
    headlines: list[HeadlineReport]


def report_of(
    views: Sequence[BatchView],
    assessment: Assessment,
    *,
    title: str = "",
    notes: Sequence[str] = (),
    identifying: bool = False,
) -> Report:
    """Several views are parts of one load, and are added up."""
    first, assessor = views[0], Assessor(views[0].home, views[0].source.name)
    ledger, lines = _ledger(views, assessment), {t.name: first.judged(t)["ledger"] for t in _judged_in(first)}
    totals = sum(ledger.values(), Counter[str]())
    rules = [rule for table in first.source.tables for rule in _rules(views, assessor, table, identifying)]
    look_alikes = {rule.id for table in first.source.tables for rule in table.rules if isinstance(rule, LookAlike)}
    off = set() if first.settings.look_alikes else look_alikes - {rule["id"] for rule in rules if rule["rows"]}
    return {
        "source": first.source.name,
        "batch": title or first.batch.name,
        "assessment": assessment,
        "console": first.settings.console_url.rstrip("/") + batch_address(first.source.name, first.batch.name),
        "written": now()[:16].replace("T", " "),
        "identifying": identifying,
        "totals": totals,
        "ledger": ledger,
        "parts": {table: parts for table, line in lines.items() if len(parts := listed_parts(line["parts"])) > 1},
        "merged": [line for line in lines.values() if "inserted" in line],
        "stages": _stages(views),
        "notes": first_of([*notes, *(note.sentence for note in assessment.notes if note.code != "waiting")], 40),
        "rules": sorted((rule for rule in rules if rule["rows"]), key=lambda rule: (-rule["removed"], -rule["rows"])),
        "quiet_rules": [rule for rule in rules if not rule["rows"] and rule["id"] not in off],
        "rules_off": sorted(off),
        "senders": {table.name: ranked_senders(first, table) for table in _judged_in(first) if table.sender},
        "checks": list(checks_in(first.source, first.manifests)),
        "pairs": [pair for table in first.source.tables for pair in _pairs(views, table, identifying)],
        "drill": _drill(first),
        "headlines": list(headlines_of(views, identifying=identifying)),
    }


def _judged_in(view: BatchView) -> list[Table]:
    return [table for table in view.source.tables if view.is_judged(table)]


def _ledger(views: Sequence[BatchView], assessment: Assessment) -> dict[str, Counter[str]]:
    """Returns each table's counts as of now: a row that a later batch has settled is no longer quarantined."""
    lines: dict[str, Counter[str]] = defaultdict(Counter)
    for line in (view.judged(table)["ledger"] for view in views for table in _judged_in(view)):
        lines[line["table"]].update({count: line[count] for count in COUNTS})
    for table, rows in assessment.freed.items():
        lines[table].update(freed=rows, quarantined=-rows)
    return dict(lines)


def _stages(views: Sequence[BatchView]) -> dict[str, dict[str, int]]:
    """A layer comes where the rows first reach it."""
    layers: dict[str, Counter[str]] = defaultdict(Counter)
    stored = (each for view in views for manifest in view.manifests.values() for each in manifest.tables.items())
    staged = [(name, table) for name, table in stored if table.role in STAGES and not name.startswith("drill.")]
    main = views[0].source.tables[0].name
    own = {name for step in ("read", "judge") if (m := views[0].manifests.get(f"{step}.{main}")) for name in m.tables}
    for qualified, table in sorted(staged, key=lambda each: (each[0] not in own, STAGES.index(each[1].role))):
        layer, name = qualified.split(".")
        layers[layer][name] += table.rows
    return {layer: dict(tables) for layer, tables in layers.items()}


def _rules(views: Sequence[BatchView], assessor: Assessor, table: Table, identifying: bool) -> Iterator[RuleReport]:
    judged = [(view, view.judged(table)) for view in views if view.is_judged(table)]
    declared = [rule for rule in table.rules if not isinstance(rule, OfWholeTable)]
    earlier = earlier_facts(assessor, views[0].batch, table.name) if views[0].kind.is_managed else []
    freed = _freed_by_rule(views[0], table) if views[0].is_judged(table) else Counter()
    fired = (rule_id for _, facts in judged for rule_id in facts["rules"])
    quarantined: dict[str, list[RemovedRow]] = {}
    for view, facts in judged:
        held_by = [
            rule for rule, each in facts["rules"].items() if each["held"] and rule not in (REPLACED.id, *quarantined)
        ]
        quarantined |= Samples(view, table, identifying=identifying).removed_by(held_by)
    for rule_id in dict.fromkeys([*(rule.id for rule in declared), *fired]) if judged else ():
        found = [(view, facts["rules"][rule_id]) for view, facts in judged if rule_id in facts["rules"]]
        parts = table.parts_of(rule_id, [part for _, each in found for part in each["parts"]])
        actions: Counter[str] = sum((Counter(each["actions"]) for _, each in found), Counter())
        messages, holding = Counter[str](), Counter[str]()
        for message in (message for _, each in found for message in each["messages"]):
            messages[message["message"]] += message["rows"]
            holding.update({message["message"]: message["rows"]} if message["action"] == "quarantine" else {})
        rows = sum(each["rows"] for _, each in found)
        held = sum(each["held"] for _, each in found) - freed[rule_id] if rule_id in quarantined else 0
        correcting = [view for view, each in found if "correct" in each["actions"]]
        trend = [(f.batch, f.judged["rules"][rule_id]["rows"] if rule_id in f.judged["rules"] else 0) for f in earlier]
        yield {
            "id": rule_id,
            "table": table.name,
            "rows": rows,
            "rows_in": sum(facts["ledger"]["rows_in"] for _, facts in judged),
            "removed": held,
            "actions": +Counter({**actions, "quarantine": held}),
            "says": [message for message, _ in messages.most_common(SENTENCES_SHOWN)] or [parts[0].sentence],
            "more_sentences": max(len(messages) - SENTENCES_SHOWN, 0),
            "cause": next((rule.cause for rule in parts if rule.cause), ""),
            "fix": _next_steps([rule for rule in parts if rule.action in actions]),
            "held_for": [message for message, _ in holding.most_common()] or [parts[0].sentence],
            "held_fix": _next_steps([rule for rule in parts if rule.action == "quarantine"]),
            "trend": [*trend, ("now", rows)],
            "quarantined": quarantined.get(rule_id, []),
            "corrections": [
                r for v in correcting[:1] for r in Samples(v, table, identifying=identifying).corrected_by(rule_id)
            ],
        }


def _freed_by_rule(view: BatchView, table: Table) -> Counter[str]:
    """Counts the quarantined rows that a later batch has let in, replaced or sent again."""
    if (is_still_out := view.is_still_out(table, "row_number")) == "true":
        return Counter()
    where = f"is_reason AND action = 'quarantine' AND NOT ({is_still_out})"
    found = view.rows(f"SELECT rule, count(*) AS rows FROM {view.scan('findings', table)} WHERE {where} GROUP BY rule")
    return Counter({row["rule"]: row["rows"] for row in found})


def _next_steps(parts: Sequence[Rule]) -> str:
    return ". ".join(list(dict.fromkeys(rule.next_step.rstrip(".") for rule in parts))[:2])


def ranked_senders(view: BatchView, table: Table, only: Collection[str] | None = None) -> list[SenderReport]:
    earlier = earlier_facts(assessor := Assessor(view.home, view.source.name), view.batch, table.name)
    now = TableFacts("now", view.file(table), view.judged(table))
    by_period = Reports(assessor, view.batch, table).by_sender() if view.mode.compares_by_period(table) else {}
    names, to_correct, ranked = SenderLabels.of(view, table), rows_to_correct(view, table), list[SenderReport]()
    for sender, (rows, _) in now.judged.get("senders", {}).items():
        sent = [(facts.batch, *facts.judged.get("senders", {}).get(sender, (0, 0))) for facts in earlier]
        flagged = to_correct[sender]
        sent.append(("now", rows, flagged))
        if reports := by_period.get(sender.upper()):
            sent = [(report["_period"], report["rows_in"], report["flagged"]) for report in reports]
        trend = [(when, round(100 * bad / all, 1)) for when, all, bad in sent if all]
        if rows and (only is None or sender in only):
            name = names[sender] if only is None else names.unmasked(sender)
            ranked.append(SenderReport(name=name, rows_in=rows, flagged=flagged, trend=trend))
    return sorted(
        ranked, key=lambda each: (-rank_of_share(each["flagged"], each["rows_in"]), -each["rows_in"], each["name"])
    )


def _pairs(views: Sequence[BatchView], table: Table, identifying: bool) -> list[Pair]:
    for view in (view for view in views if view.is_judged(table)):
        fired = view.judged(table)["rules"]
        if fired and (pairs := Samples(view, table, identifying=identifying).pairs(fired)):
            return pairs
    return []


def _drill(view: BatchView) -> ScoreFacts | None:
    """Returns the score of this batch if it is a drill, or else that of a drill on its delivery."""
    drills = view.home.batch_folder(view.source.name, "any").parent.glob("drill-*")
    for batch in (view.batch, *filter(None, (find_batch(view.home, view.source.name, path.name) for path in drills))):
        if not kind_of(view.source, batch).is_real and batch.path == view.batch.path:
            scores = (m.facts for m in finished_steps(view.home, batch).values() if m.step == SCORE.name)
            return cast(ScoreFacts | None, next(scores, None))
    return None
