"""Shows a review task's records side by side, and settles it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, TypedDict, cast

from pipeline.batches.kinds import kind_of
from pipeline.batches.view import viewing
from pipeline.deciding.identities import identities
from pipeline.deciding.people import as_published, people_at
from pipeline.deciding.preview import Preview, findings_in
from pipeline.deciding.recording import Result, Signature, decide
from pipeline.deciding.tasks import Place, ReviewTask, find_task, tasks_where
from pipeline.errors import UsageError
from pipeline.model.declaration.source import Source
from pipeline.model.facts.places import Parts, number_of
from pipeline.model.rules.declared import Unique
from pipeline.sources import find_source, load_sources
from pipeline.sqltext import literal
from pipeline.store.deciding.decisions import Decision, Decisions, Effect, Kind, hashes_of
from pipeline.store.disk.files import now
from pipeline.store.disk.home import Home
from pipeline.store.lake.batches import Batch

ANSWERS = {"pair": ("same", "different", "keep"), "copies": ("keep",), "row": ("done",)}


class Record(TypedDict):
    batch: str
    row: int
    file: str
    sheet: str | None
    label: str
    name: str
    """As `--keep` takes it."""
    kept: bool
    faults: list[str]
    """Why else it is quarantined. Such a row must be corrected before it can be the one that is kept."""
    id: int
    values: dict[str, str | None]


def answers_to(task: ReviewTask, source: Source) -> list[str]:
    # Outside uploads, other tables refer to the record, so choosing a copy belongs in the system that sent it.
    return [
        a for a in ANSWERS[task["kind"]] if a != "keep" or task["kind"] == "copies" or kind_of(source).is_a_registry
    ]


def records_of(home: Home, task: ReviewTask, most: int = 8) -> list[Record]:
    """The task's records as they were delivered and corrected, each with its batch and row."""
    source, found = find_source(home, task["source"]), []
    for (batch, row), name in zip(task["members"][:most], task["names"], strict=False):
        with viewing(home, source, as_published(home, source.name, batch)) as view:
            table = view.source.table(task["table"])
            cells = view.as_shown(table, *view.rows(f"FROM {view.scan('raw', table)} WHERE _row = {row}"))
            kept = bool(view.rows(f"SELECT 1 FROM {view.scan('kept', table)} WHERE _row = {row}"))
            values = {column.name: cells.get(column.raw_name) for column in table.file_columns}
            parts, copies = view.parts(table), {rule.id for rule in table.every_rule if isinstance(rule, Unique)}
            findings = (
                []
                if kept
                else view.findings(table, f"row_number = {row} AND action = 'quarantine' AND decision_id IS NULL")
            )
            found.append(
                Record(
                    batch=batch,
                    row=number_of(row),
                    file=parts.of(row)["file"],
                    sheet=parts.of(row)["sheet"],
                    label=parts.label(row),
                    name=name,
                    kept=kept,
                    faults=[f["message"] for f in findings if f["rule"] not in copies],
                    id=row,
                    values=values,
                )
            )
    return found


def still_to_settle(home: Home, sources: Sequence[str], limit: int, offset: int) -> list[ReviewTask]:
    """Returns the open reviews. In a registry, a pair that is one person stays open until one of the two is kept."""
    registries = literal([source.name for source in load_sources(home)[0] if kind_of(source).is_a_registry])
    having = f"bool_or(status = 'pending' OR status = 'same' AND list_contains({registries}, source))"
    return tasks_where(
        home, f"list_contains({literal(list(sources))}, source)", having, f"LIMIT {limit} OFFSET {offset}"
    )


def people_in(home: Home, tasks: Sequence[ReviewTask], most: int = 4) -> dict[str, list[tuple[str, str]]]:
    """Returns, for each review, whom its records are about and where they are."""
    wanted: dict[tuple[str, str, str], set[int]] = defaultdict(set)
    for task in tasks:
        for batch, row in task["members"][:most]:
            wanted[task["source"], task["table"], batch].add(row)
    found = {}
    for (source, table_name, batch), rows in wanted.items():
        with viewing(home, find_source(home, source), as_published(home, source, batch)) as view:
            for row, person in people_at(view, view.source.table(table_name), rows).items():
                found[source, table_name, batch, row] = person
    return {t["review_id"]: [found[t["source"], t["table"], *member] for member in t["members"][:most]] for t in tasks}


def settle_reviews(home: Home, review_ids: list[str], verdict: str, keep: str | None, signature: Signature) -> Result:
    """Records one answer to these reviews. `keep` is `none`, or one of the task's `names`, or the end of one."""
    first = find_task(home, review_ids[0])
    source, tasks = find_source(home, first["source"]), list[ReviewTask]()

    def draft(_: Batch, decisions: Decisions) -> list[Decision]:
        tasks.extend(find_task(home, review_id) for review_id in dict.fromkeys(review_ids))
        return list(map(settled, tasks))

    def settled(task: ReviewTask) -> Decision:
        _require_open(task, source, verdict)
        batch = as_published(home, source.name, task["batch"])
        decision = replace(
            signature.on(batch, cast(Kind, verdict)),
            table=task["table"],
            batches=task["batches"],
            review_id=task["review_id"],
            rule=task["rule"],
            record_key=task["record_key"],
            other_key=task["other_key"],
            people=[f"{who} ({place})" for who, place in people_in(home, [task])[task["review_id"]]],
        )
        if verdict != "keep":
            return replace(decision, since=batch.load_mode.decided_since("", now()))
        return _keeping(home, source, task, _chosen(task, str(keep)), decision)

    def appraise(preview: Preview, result: Result) -> None:
        for task in tasks if verdict == "keep" else ():
            chosen = _chosen(task, str(keep))
            for batch, row in dict.fromkeys([*filter(None, [chosen]), *task["members"][:8]]):
                published = preview.timeline.edition(batch)
                label = Parts(published.parts_of(task["table"]) if published else []).label(row)
                reasons = [f for f in findings_in(home, published, task["table"], [row]) if f["is_reason"]]
                if reasons and (batch, row) == chosen:
                    raise UsageError(
                        f"Row {label} of batch {batch} cannot be the one that is kept: {reasons[0]['message']}. "
                        "Release it with corrected values first, or keep another copy."
                    )
                result.notes.append(f"Row {label} of batch {batch} is {'not kept' if reasons else 'kept'}.")

    return decide(home, source, first["batch"], signature, draft, appraise)


def _require_open(task: ReviewTask, source: Source, verdict: str) -> None:
    review = f"Review {task['review_id']}"
    if task["source"] != source.name:
        raise UsageError("Those reviews belong to different sources; settle each source's on its own.")
    if task["status"] == "replaced":
        raise UsageError(f"{review} is closed: a mended upload has replaced its rows.")
    if task["status"] not in ("pending", "accepted") and (task["status"], verdict) != ("same", "keep"):
        raise UsageError(f"{review} is settled ({task['status']}); reverse that decision first.")
    if verdict not in (answers := answers_to(task, source)):
        raise UsageError(f"{review} is settled with {' or '.join(f'--{answer}' for answer in answers)}.")


def _chosen(task: ReviewTask, keep: str) -> Place | None:
    if keep.lower() == "none":
        return None
    named = list(zip(task["members"], task["names"], strict=True))
    matches = [place for place, name in named if name == keep] or [p for p, name in named if name.endswith(f":{keep}")]
    if len(matches) != 1:
        raise UsageError(f"--keep takes none, or one of {', '.join(task['names'][:10])}.")
    return matches[0]


def _keeping(home: Home, source: Source, task: ReviewTask, chosen: Place | None, decision: Decision) -> Decision:
    # Keeping none of the new copies is no reason to strike off the record that was already there.
    contested = task["flagged"] if chosen is None and task["kind"] == "copies" else task["members"]
    staying = [chosen] if chosen else [place for place in task["members"] if place not in contested][:1]
    withheld = _effects(home, source, task, "withhold", [place for place in contested if place != chosen])
    effects = withheld + _effects(home, source, task, "stay", staying)
    files = [hashes_of(as_published(home, source.name, batch).files) for batch, _ in staying]
    return replace(
        decision,
        batch=chosen[0] if chosen else decision.batch,
        effects=effects,
        batches=sorted({*task["batches"], *(effect.batch for effect in withheld)}),
        files={task["table"]: files[0][task["table"]]} if files else {},
    )


def _effects(
    home: Home, source: Source, task: ReviewTask, does: Literal["withhold", "stay"], places: Sequence[Place]
) -> list[Effect]:
    effects = []
    for name in dict.fromkeys(batch for batch, _ in places):
        with viewing(home, source, as_published(home, source.name, name)) as view:
            table = view.source.table(task["table"])
            rows = [row for batch, row in places if batch == name]
            found = identities(view, table, rows)
            effects += [Effect(does, name, *found[row].match(None)) for row in rows]
    return effects
