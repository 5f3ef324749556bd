"""What the top of a report says: each table that needs a look, and what to do about each hold and drift."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from pipeline.batches.advice import ADVICE, Advice
from pipeline.batches.holds import percent
from pipeline.batches.view import BatchView
from pipeline.model.implied import ALREADY_LOADED, REPLACED, WITHHELD
from pipeline.model.rules import REMOVING
from pipeline.store.batches import State

MUCH_HELD_BACK = 0.1
MUCH_SET_ASIDE = 0.5
SENTENCES_PER_POINT = 8
_NO_LOSS = (ALREADY_LOADED.id, REPLACED.id, WITHHELD.id)


class Point(NamedTuple):
    sentences: list[str]
    advice: Advice | None = None
    is_grave: bool = False


def points_of(views: Sequence[BatchView], ledger: Mapping[str, Counter[str]]) -> list[Point]:
    batch, outcome = views[0].batch, views[0].outcome
    by_kind: dict[str, list[str]] = {}
    for kind, sentence in [*((h.kind, h.sentence) for h in batch.holds), *(d.values() for d in outcome["drift"])]:
        by_kind.setdefault(str(kind), []).append(str(sentence))
    others = [sentence for sentence in batch.why if all(sentence != hold.sentence for hold in batch.holds)]
    points = [Point(others, ADVICE["failed"] if batch.state is State.FAILED else None)] if others else []
    points += [Point(_some(sentences), ADVICE[kind]) for kind, sentences in by_kind.items()]
    if senders := [warning["sentence"] for warning in outcome["senders"]]:
        points.append(Point(_some(senders), ADVICE["senders"]))
    over = {hold.table for hold in batch.holds if hold.kind == "threshold"}
    return [*_of_tables(views, {name: line for name, line in ledger.items() if name not in over}), *points]


def _some(sentences: list[str]) -> list[str]:
    more = len(sentences) - SENTENCES_PER_POINT
    return sentences[:SENTENCES_PER_POINT] + [f"There are {more:,} more of this kind."] * (more > 0)


def _of_tables(views: Sequence[BatchView], ledger: Mapping[str, Counter[str]]) -> Iterator[Point]:
    if ledger and len(ledger) == len(views[0].source.tables) and not any(line["rows_in"] for line in ledger.values()):
        yield Point(["The delivery has no rows."], ADVICE["rows"])
    for table in (table for table in views[0].source.tables if table.name in ledger):
        line, removed, fired = ledger[table.name], Counter[str](), Counter[str]()
        for rules in (view.judged(table)["rules"] for view in views if view.is_judged(table)):
            removed.update({rule: found["removed"] for rule, found in rules.items()})
            for found in (found for rule, found in rules.items() if rule not in _NO_LOSS):
                fired.update({m["message"]: m["rows"] for m in found["messages"] if m["action"] in REMOVING})
        settled = sum(removed[rule] for rule in _NO_LOSS)
        rows = line["rows_in"] - settled
        lost, held = rows - line["kept"], line["quarantined"] - settled + removed[ALREADY_LOADED.id]
        if lost > 0 and (not line["kept"] or held > MUCH_HELD_BACK * rows or lost > MUCH_SET_ASIDE * rows):
            kept = f"only {line['kept']:,} ({percent(line['kept'], rows)})" if line["kept"] else "none"
            reasons = [f"{sentence.rstrip('.')} ({count:,} of them)." for sentence, count in fired.most_common(3)]
            lead = f"The table {table.name} keeps {kept} of its {rows:,} rows."
            yield Point([lead, *reasons], ADVICE["losses"], is_grave=not line["kept"])
