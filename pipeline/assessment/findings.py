"""The whole assessment: how a batch stands, and what its rules, its files and the batches before it say of it."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial

from pipeline.assessment import Assessment, Assessor
from pipeline.assessment.drift import drift_of
from pipeline.assessment.earlier import BATCHES_SEARCHED, TableFacts, earlier_facts
from pipeline.assessment.periods import Reports
from pipeline.assessment.sender_labels import SenderLabels
from pipeline.assessment.senders import near_misses, sender_warnings
from pipeline.batches.building.holds import failed_check, failed_tests, missing_parts
from pipeline.batches.kinds import kind_of
from pipeline.batches.view import viewing
from pipeline.engine.plan import check_step
from pipeline.engine.reading.notes import file_notes, unread_sheets
from pipeline.messages import joined
from pipeline.model.declaration.source import Source
from pipeline.model.declaration.tables import Relation, Table
from pipeline.model.facts.problems import Action, Problem, Severity, note, warning
from pipeline.model.facts.steps import MOST_PARENTS_NOTED, JudgeFacts
from pipeline.model.rules.declared import REMOVING, Unique
from pipeline.model.rules.implied import ALREADY_LOADED, ERASED, REPLACED, UNREADABLE_PART, WITHHELD, Decided
from pipeline.store.disk.home import Home
from pipeline.store.exchanges.fetches import counts_of
from pipeline.store.lake.batches import Batch, manifest_of
from pipeline.store.lake.sender_names import SenderNames

MUCH_QUARANTINED = 0.1
MUCH_NOT_KEPT = 0.5
SENTENCES_PER_RULE = 3
_NO_LOSS = (ALREADY_LOADED.id, REPLACED.id, WITHHELD.id)


def assess(home: Home, source: Source, batch: Batch, only: Relation | None = None) -> Assessment:
    """Assesses a batch with all its findings, or `only` one table's. `source` is the batch's variant."""
    return Findings(Assessor(home, source.name), source, batch).assessment(only)


def assess_load(home: Home, source: Source, batches: Sequence[Batch]) -> Assessment:
    """Assesses the batches that are the chunks of one load. A table's losses are those of all of them together."""
    assessor = Assessor(home, source.name)
    chunks = [Findings(assessor, source, batch) for batch in batches]
    judged = {table.name: [facts.judged for each in chunks if (facts := each.facts(table))] for table in source.tables}
    own = (problem for each in chunks for problem in each.assessment().problems)
    problems = [problem for problem in own if problem.code not in ("few_kept", "no_rows", "rule")]
    problems += [problem for table, facts in judged.items() for problem in _few_kept(table, facts)]
    return replace(chunks[0].stored, problems=list(dict.fromkeys(problems)))


class Findings:
    def __init__(self, assessor: Assessor, source: Source, batch: Batch, *, compared: bool = True) -> None:
        """Drift and senders are looked at only if the batch is `compared` with earlier ones."""
        self.stored, self._kind = assessor.of(batch), kind_of(source, batch)
        self._assessor, self._source, self._batch = assessor, source, batch
        self._is_compared = compared and self._kind.is_managed
        self._facts: dict[str, TableFacts | None] = {}

    def facts(self, table: Table) -> TableFacts | None:
        if table.name not in self._facts:
            read, judged = (
                manifest_of(self._assessor.home, self._batch, f"{k}.{table.name}") for k in ("read", "judge")
            )
            self._facts[table.name] = (
                TableFacts(self._batch.name, read.file, judged.judged) if read and judged else None
            )
        return self._facts[table.name]

    def assessment(self, only: Relation | None = None) -> Assessment:
        relations = [only] if only else [*self._source.tables, *self._source.derived]
        problems = [problem for relation in relations for problem in self._of(relation)]
        stored = self.stored
        if self._kind.is_a_registry and stored.readers == "this_run" and stored.open_reviews:
            stored = replace(stored, actions=(Action.CLOSE_REVIEWS, *stored.actions))
        return stored.having(problems if only else [*problems, *self._of_all_tables()])

    def _of(self, relation: Relation) -> Iterator[Problem]:
        failures = []
        for check in relation.checks:
            if checked := manifest_of(self._assessor.home, self._batch, check_step(relation, check)):
                failures += failed_check(check, relation.name, checked.checked["failing"])
        if isinstance(relation, Table):
            if read := manifest_of(self._assessor.home, self._batch, f"read.{relation.name}"):
                yield from file_notes(relation.name, read.file)
            if facts := self.facts(relation):
                yield from self._of_rows(relation, facts)
                failures += [*failed_tests(relation, facts.judged), *missing_parts(facts.judged["ledger"])]
        # One that does not hold the batch only warns, or was accepted.
        yield from (replace(each, severity=Severity.WARNING) for each in failures if each not in self._batch.problems)

    def _of_rows(self, table: Table, now: TableFacts) -> Iterator[Problem]:
        facts, holds = now.judged, [hold for hold in self.stored.problems if hold.holds and hold.table == table.name]
        is_over = any(hold.code == "threshold" for hold in holds)
        losses = [] if is_over else list(_few_kept(table.name, [facts]))
        yield from urgent_in(self._assessor.home, self._source, self._batch, table)
        yield from losses
        for rule in _fired(table, facts):
            actions = facts["rules"][str(rule.rule)]["actions"]
            if (is_over and "quarantine" in actions) or any(
                (h.code, h.rule) == ("unreplaced", rule.rule) for h in holds
            ):
                rule = replace(rule, severity=Severity.ERROR)
            elif losses and rule.figures["removed"] and rule.rule not in _NO_LOSS:
                rule = replace(rule, severity=Severity.WARNING)
            yield rule
        if self._is_compared:
            mode, before = self._batch.load_mode, earlier_facts(self._assessor, self._batch, table.name)
            by_period = mode.compares_by_period(table)
            yield from drift_of(now, before, mode, self._kind, by_period=by_period)
            names = SenderLabels(
                SenderNames(self._assessor.home, table, self._assessor.editions, facts),
                partial(viewing, self._assessor.home, self._source, self._batch),
            )
            reports = Reports(self._assessor, self._batch, table) if table.period else None
            if reports and by_period:
                yield from reports.problems(now, names)
            elif not self._is_part_of_a_true_copy(table):
                yield from sender_warnings(names, now, before, mode)
            yield from reports.fallen_figures(names) if reports else ()
            yield from near_misses(names, now, self._known_senders(table)) if table.sender else ()
        yield from (note("note", table.name, words=words) for words in facts.get("notes", ()))
        line = facts["ledger"]
        if rows := line.get("held_back"):
            yield note("newer_held_back", table.name, rows=rows)
        if (rows := line.get("let_in")) and self.stored.readers == "this_run":
            yield note("let_in", table.name, rows=rows, batches=list(line["let_in_from"]))
        if erased := facts["rules"].get(ERASED.id):
            yield note("erased", table.name, rows=erased["rows"])
        if earlier := facts["already_loaded_by"]:
            yield note("already_loaded", table.name, batch=earlier)
        if self._kind.answers_its_uploader and table is self._source.tables[0]:
            yield _what_was_compared(table, now.read["headers"])

    def _is_part_of_a_true_copy(self, table: Table) -> bool:
        """Such a batch has whichever rows differed, so their number says nothing of a sender."""
        return table.name in counts_of(self._assessor.home, self._batch.source, self._batch.name)

    def _known_senders(self, table: Table) -> set[str]:
        """Returns the senders of the latest batches before this one, and those that are listed."""
        batch, step = self._batch, f"judge.{table.name}"
        earlier = [e for e in self._assessor.editions if e.arrived < batch.arrived and not e.withdrawn]
        steps = filter(
            None, (edition.manifest_of(self._assessor.home, step) for edition in earlier[-BATCHES_SEARCHED:])
        )
        known = {sender for each in steps for sender in each.judged.get("senders", ())}
        own = manifest_of(self._assessor.home, batch, step)
        return known | {s for s, (rows, _) in (own.judged.get("senders", {}) if own else {}).items() if not rows}

    def _of_all_tables(self) -> Iterator[Problem]:
        tables = {table.name: facts for table in self._source.tables if (facts := self.facts(table))}
        if len(tables) == len(self._source.tables) and not any(f.judged["ledger"]["rows_in"] for f in tables.values()):
            yield warning("no_rows")
        if self.stored.readers == "this_run":
            yield from _waiting({name: facts.judged for name, facts in tables.items()}, self.stored.freed)
            for batch, table, rows in self._assessor.let_in_since(self._batch.name):
                yield note("let_in_since", table, batch=batch, rows=rows)
        yield from unread_sheets([facts.read for facts in tables.values()])


def urgent_in(home: Home, source: Source, batch: Batch, table: Table) -> Iterator[Problem]:
    """The batch's urgent findings that are still open."""
    judged = manifest_of(home, batch, f"judge.{table.name}")
    if batch.pruned or not judged or not any(r.urgent and r.id in judged.judged["rules"] for r in table.rules):
        return
    with viewing(home, source, batch) as view:
        found = view.rows(f"""SELECT rule, rule_part, count(DISTINCT _row) AS rows FROM {view.open_findings(table)}
                              WHERE is_urgent GROUP BY ALL ORDER BY ALL""")
    for each in found:
        part = table.parts_of(each["rule"], [each["rule_part"]])[0]
        figures = {"rule_says": joined([part.sentence]), "fix": joined([part.next_step])}
        yield warning("urgent", table.name, rows=each["rows"], **figures)


def _fired(table: Table, facts: JudgeFacts) -> Iterator[Problem]:
    """Yields a problem for each rule that fired, starting with the one that removed the most rows."""
    rows_in = facts["ledger"]["rows_in"]
    for rule, found in sorted(facts["rules"].items(), key=lambda each: (-each[1]["removed"], -each[1]["rows"])):
        parts = table.parts_of(rule, found["parts"])
        if rule == UNREADABLE_PART.id or any(isinstance(part, Decided) for part in parts):
            continue
        messages = sorted(found["messages"], key=lambda each: each["action"] not in REMOVING)
        figures = {
            "rule_says": joined([message["message"] for message in messages], SENTENCES_PER_RULE),
            "cause": joined([part.cause for part in parts], SENTENCES_PER_RULE),
            "fix": joined([part.next_step for part in parts], SENTENCES_PER_RULE),
            "fates": [{"action": action, "rows": rows} for action, rows in found["actions"].items()],
            "rows": found["rows"],
            "removed": found["removed"],
            "rows_in": rows_in,
            "share": round(found["rows"] / rows_in, 6),
        }
        yield Problem("rule", table.name, figures, rule, Severity.FINDING)


def _few_kept(table: str, judged: Sequence[JudgeFacts]) -> Iterator[Problem]:
    """Rows that came before, that a person has settled or that only wait for a parent are no loss."""
    rows = kept = held = 0
    for facts in judged:
        line, removed = facts["ledger"], Counter({rule: found["removed"] for rule, found in facts["rules"].items()})
        settled = (
            removed[REPLACED.id] + removed[WITHHELD.id] + sum(w["rows"] for w in facts.get("waiting", {}).values())
        )
        rows += line["rows_in"] - settled - removed[ALREADY_LOADED.id] - removed[ERASED.id]
        kept, held = kept + line["kept"], held + line["quarantined"] - settled
    if rows > 0 and not kept:
        yield Problem("few_kept", table, {"form": "none", "rows": rows}, severity=Severity.GRAVE)
    elif held > MUCH_QUARANTINED * rows or rows - kept > MUCH_NOT_KEPT * rows:
        yield warning("few_kept", table, kept=kept, rows=rows, share=kept / rows)


def _waiting(judged: dict[str, JudgeFacts], freed: Counter[str]) -> Iterator[Problem]:
    rows, parents = Counter[str](), defaultdict[str, set[int]](set)
    for table, facts in judged.items():
        let_in = freed[table]
        for parent, waiting in facts.get("waiting", {}).items():
            rows[parent] += max(waiting["rows"] - let_in, 0)
            let_in = max(let_in - waiting["rows"], 0)
            parents[parent].update(waiting["parents"])
    for parent, count in (+rows).items():
        is_counted = not freed.total() and len(parents[parent]) < MOST_PARENTS_NOTED
        form = "says" if is_counted else "uncounted"
        yield note("waiting", form=form, rows=count, parent=parent, parents=len(parents[parent]))


def _what_was_compared(table: Table, present: Collection[str]) -> Problem:
    keys = [rule.columns for rule in table.rules if isinstance(rule, Unique)]
    usable = [" and ".join(key) for key in keys if all(table.column(column).raw_name in present for column in key)]
    return note("compared", table.name, form="says" if usable else "absent" if keys else "undeclared", keys=usable)
