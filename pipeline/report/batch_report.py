"""What the batch report says. It is bounded by the number of rules, however many findings there are."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import compress
from typing import TypedDict, cast

import duckdb

from pipeline.batches.history import TableFacts
from pipeline.batches.kinds import kind_of
from pipeline.batches.outcome import CheckOutcome
from pipeline.batches.senders import Names
from pipeline.batches.view import BatchView, own_tables, tables_after
from pipeline.engine.database import Row, without_values
from pipeline.engine.drill.score import SCORE
from pipeline.engine.privacy.traits import Traits
from pipeline.model.facts import COUNTS, LedgerLine, PartLine, ScoreFacts
from pipeline.model.masking import MASK
from pipeline.model.rules import LookAlike, OfWholeTable, Rule
from pipeline.model.tables import Table
from pipeline.report.samples import CorrectedCell, Pair, RemovedRow, Samples
from pipeline.report.verdict import Point, points_of
from pipeline.sqltext import fill
from pipeline.store.batches import State, find_batch, finished_steps
from pipeline.store.decisions import Decision, read_decisions
from pipeline.store.files import now
from pipeline.store.scans import BOOKKEEPING

BARS_SHOWN = 40
SENTENCES_SHOWN = 6
NOT_A_STAGE = ("findings", "reviews", "quarantine", "excluded", "history", "failing", *BOOKKEEPING)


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
    """The percentage of its rows that were flagged, by batch."""


class HeadlineReport(TypedDict):
    title: str
    rows: list[Row]
    bars: bool
    problem: str


class Report(TypedDict):
    source: str
    about: str
    batch: str
    as_of: str
    status: State
    why: list[str]
    points: list[Point]
    written: str
    changes: list[str]
    is_replaced: bool
    accepted: Decision | None
    identifying: bool
    totals: Counter[str]
    ledger: dict[str, Counter[str]]
    parts: dict[str, list[PartLine]]
    """Of the tables that have several."""
    merged: list[LedgerLine]
    missing_parts: list[str]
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
    views: Sequence[BatchView], *, title: str = "", notes: Sequence[str] = (), identifying: bool = False
) -> Report:
    """Several views are parts of one load, and are added up."""
    first = views[0]
    ledger = _ledger(views)
    totals = sum(ledger.values(), Counter[str]())
    rules = [rule for table in first.source.tables for rule in _rules(views, table, identifying)]
    look_alikes = {rule.id for table in first.source.tables for rule in table.rules if isinstance(rule, LookAlike)}
    off = set() if first.settings.look_alikes else look_alikes - {rule["id"] for rule in rules if rule["rows"]}
    return {
        "source": first.source.name,
        "about": first.source.about,
        "batch": title or first.batch.name,
        "as_of": first.batch.as_of,
        "status": first.outcome["status"],
        "why": first.batch.why,
        "changes": first.batch.changes,
        "points": points_of(views, ledger),
        "written": now()[:16].replace("T", " "),
        "is_replaced": bool(first.outcome["hidden_by"]),
        "accepted": read_decisions(first.home, first.source.name).accepting(first.batch.name, first.batch.files),
        "identifying": identifying,
        "totals": totals,
        "ledger": ledger,
        "parts": {line["table"]: line["parts"] for line in first.outcome["tables"] if len(line.get("parts", ())) > 1},
        "merged": [line for line in first.outcome["tables"] if "inserted" in line],
        "missing_parts": first.outcome["missing_parts"],
        "stages": _stages(views),
        "notes": list(dict.fromkeys([*notes, *(note for view in views for note in _lasting_notes(view))]))[:40],
        "rules": sorted((rule for rule in rules if rule["rows"]), key=lambda rule: (-rule["removed"], -rule["rows"])),
        "quiet_rules": [rule for rule in rules if not rule["rows"] and rule["id"] not in off],
        "rules_off": sorted(off),
        "senders": {t.name: ranked_senders(first, t) for t in first.source.tables if t.sender and first.is_judged(t)},
        "checks": first.outcome["checks"],
        "pairs": [pair for table in first.source.tables for pair in _pairs(views, table, identifying)],
        "drill": _drill(first),
        "headlines": list(_headlines(views, identifying)),
    }


def _lasting_notes(view: BatchView) -> list[str]:
    """Without the first note of a replaced batch, which names the one that readers see just now."""
    return view.outcome["notes"][bool(view.outcome["hidden_by"]) :]


def _ledger(views: Sequence[BatchView]) -> dict[str, Counter[str]]:
    lines: dict[str, Counter[str]] = defaultdict(Counter)
    for line in (line for view in views for line in view.outcome["tables"]):
        lines[line["table"]].update({count: line[count] for count in COUNTS}, open_reviews=line["open_reviews"])
    return dict(lines)


def _stages(views: Sequence[BatchView]) -> dict[str, dict[str, int]]:
    layers: dict[str, Counter[str]] = defaultdict(Counter)
    for manifest in (manifest for view in views for manifest in view.manifests.values()):
        for qualified, stored in manifest.tables.items():
            layer, table = qualified.split(".")
            if stored.role not in NOT_A_STAGE and layer != "drill":
                layers[layer][table] += stored.rows
    return {layer: dict(tables) for layer, tables in layers.items()}


def _rules(views: Sequence[BatchView], table: Table, identifying: bool) -> Iterator[RuleReport]:
    judged = [(view, view.judged(table)) for view in views if view.is_judged(table)]
    declared = [rule for rule in table.rules if not isinstance(rule, OfWholeTable)]
    earlier = views[0].history.of(table.name)
    fired = (rule_id for _, facts in judged for rule_id in facts["rules"])
    for rule_id in dict.fromkeys([*(rule.id for rule in declared), *fired]) if judged else ():
        found = [(view, facts["rules"][rule_id]) for view, facts in judged if rule_id in facts["rules"]]
        parts = table.parts_of(rule_id, [part for _, each in found for part in each.get("parts", ())])
        actions: Counter[str] = sum((Counter(each["actions"]) for _, each in found), Counter())
        messages, holding = Counter[str](), Counter[str]()
        for message in (message for _, each in found for message in each["messages"]):
            messages[message["message"]] += message["rows"]
            holding.update({message["message"]: message["rows"]} if message["action"] == "quarantine" else {})
        rows = sum(each["rows"] for _, each in found)
        removing = [view for view, each in found if each["removed"] and "quarantine" in each["actions"]]
        correcting = [view for view, each in found if "correct" in each["actions"]]
        trend = [(f.batch, f.judged["rules"][rule_id]["rows"] if rule_id in f.judged["rules"] else 0) for f in earlier]
        yield {
            "id": rule_id,
            "table": table.name,
            "rows": rows,
            "rows_in": sum(facts["ledger"]["rows_in"] for _, facts in judged),
            "removed": sum(each["removed"] for _, each in found) if removing else 0,
            "actions": actions,
            "says": [message for message, _ in messages.most_common(SENTENCES_SHOWN)] or [parts[0].sentence],
            "more_sentences": max(len(messages) - SENTENCES_SHOWN, 0),
            "cause": next((rule.cause for rule in parts if rule.cause), ""),
            "fix": _next_steps([rule for rule in parts if rule.action in actions]),
            "held_for": [message for message, _ in holding.most_common()] or [parts[0].sentence],
            "held_fix": _next_steps([rule for rule in parts if rule.action == "quarantine"]),
            "trend": [*trend, ("now", rows)],
            "quarantined": [
                r for v in removing[:1] for r in Samples(v, table, identifying=identifying).removed_by(rule_id)
            ],
            "corrections": [
                r for v in correcting[:1] for r in Samples(v, table, identifying=identifying).corrected_by(rule_id)
            ],
        }


def _next_steps(parts: Sequence[Rule]) -> str:
    return ". ".join(list(dict.fromkeys(rule.next_step.rstrip(".") for rule in parts))[:2])


def ranked_senders(view: BatchView, table: Table, only: Collection[str] | None = None) -> list[SenderReport]:
    batches = [*view.history.of(table.name), TableFacts("now", view.file(table), view.judged(table))]
    names, ranked = Names(table, batches), list[SenderReport]()
    for sender, (rows, flagged) in batches[-1].judged.get("senders", {}).items():
        sent = ((facts.batch, *facts.judged.get("senders", {}).get(sender, (0, 0))) for facts in batches)
        trend = [(batch, round(100 * bad / all, 1)) for batch, all, bad in sent if all]
        if rows and (only is None or sender in only):
            ranked.append(
                SenderReport(name=names[sender] if only is None else sender, rows_in=rows, flagged=flagged, trend=trend)
            )
    return sorted(ranked, key=lambda each: (-each["flagged"] / each["rows_in"], -each["rows_in"], each["name"]))


def _pairs(views: Sequence[BatchView], table: Table, identifying: bool) -> list[Pair]:
    for view in (view for view in views if view.is_judged(table)):
        fired = view.judged(table)["rules"]
        if fired and (pairs := Samples(view, table, identifying=identifying).pairs(fired)):
            return pairs
    return []


def _drill(view: BatchView) -> ScoreFacts | None:
    """Of this batch if it is a drill, or else of a drill on its delivery."""
    drills = view.home.batch_folder(view.source.name, "any").parent.glob("drill-*")
    for batch in (view.batch, *filter(None, (find_batch(view.home, view.source.name, path.name) for path in drills))):
        if not kind_of(view.source, batch).is_real and batch.path == view.batch.path:
            scores = (m.facts for m in finished_steps(view.home, batch).values() if m.step == SCORE.name)
            return cast(ScoreFacts | None, next(scores, None))
    return None


def _headlines(views: Sequence[BatchView], identifying: bool) -> Iterator[HeadlineReport]:
    first = views[0]
    if not first.batch.steps.keys() <= first.manifests.keys() or not first.manifests:
        return
    files: Mapping[str, str] = own_tables(views)
    if first.mode.is_partial:  # A night's changes alone would make no sense as figures.
        files = tables_after(first) or files
    traits = Traits(first.source)
    for headline in first.source.headlines:
        try:
            first.show_tables(files, headline.sql)
            rows = first.rows(f"FROM ({fill(headline.sql, first.parameters, raw=False)}) LIMIT {BARS_SHOWN + 1}")
        except duckdb.Error as error:
            yield HeadlineReport(
                title=headline.title, rows=[], bars=False, problem=f"Its query failed: {without_values(error)}."
            )
            continue
        cut = f"These are the first {BARS_SHOWN}." if len(rows) > BARS_SHOWN else ""
        if rows and not identifying:
            hidden = list(compress(rows[0], traits.identifying_in(headline.sql, len(rows[0]))))
            rows = [row | dict.fromkeys(hidden, MASK) for row in rows]
        if rows:
            yield {"title": headline.title, "rows": rows[:BARS_SHOWN], "bars": headline.bars, "problem": cut}
