"""How a batch stands. The command line, reports, the console, alerts and Dagster only show what is worked out here.

This part needs no declaration, so that `status` is quick. `findings` adds what needs the declaration.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Literal

import duckdb

from pipeline.batches.states import current_state
from pipeline.engine.database import connect_in_memory
from pipeline.errors import Damaged
from pipeline.messages import text
from pipeline.model.facts.problems import LOSSES, Action, Problem, Severity, note, warning
from pipeline.model.facts.steps import LedgerLine
from pipeline.store.deciding.decisions import Decision, Decisions, read_decisions
from pipeline.store.disk.home import Home
from pipeline.store.exchanges.sinks import last_fed
from pipeline.store.lake.batches import Batch, State, stored_ledger
from pipeline.store.lake.published import Edition, read_editions, shown
from pipeline.store.tables.stack import Stack
from pipeline.store.views.sent_again import freed_rows, may_have_settled_rows

Readers = Literal["this_run", "earlier_run", "later_batch", "nothing"]
_STOPPED = (State.FAILED, State.INTERRUPTED, State.UNFINISHED)
_UNDO_IF_WRONG = ("rows", "quarantine", "empty", "distribution", "few_kept", "no_rows")


@dataclass(frozen=True)
class Assessment:
    batch: Batch
    state: State
    readers: Readers
    superseded_by: str | None
    ledger: Sequence[LedgerLine]
    count_freed: Callable[[], Counter[str]] = field(compare=False)
    open_reviews: int
    undone_by: Decision | None
    actions: tuple[Action, ...]
    """All that a person can do about the batch now."""
    problems: Sequence[Problem] = ()

    @cached_property
    def freed(self) -> Counter[str]:
        """Counts, by table, the quarantined rows that a later batch has let in, replaced or sent again."""
        return self.count_freed()

    @property
    def label(self) -> str:
        """The one word for how it stands."""
        return "superseded" if self.superseded_by and self.state is State.PUBLISHED else str(self.state)

    @property
    def severity(self) -> Severity:
        least = Severity.ERROR if self.state is State.INTERRUPTED else Severity.NOTE
        return max([least, *(problem.severity for problem in self.problems)])

    @property
    def needs_a_person(self) -> bool:
        return self.severity is Severity.ERROR

    @property
    def headline(self) -> str:
        if self.label != State.PUBLISHED or self.severity < Severity.WARNING:
            return text("state", self.label)
        return text(
            "state", "published_with_warnings" if self.severity is Severity.WARNING else "published_with_faults"
        )

    @property
    def for_readers(self) -> str:
        return text("readers", self.readers, figures={"later": self.superseded_by})

    @property
    def reasons(self) -> list[Problem]:
        """Why it is not simply published, as its last run or decision found."""
        stored = {(problem.code, problem.table, problem.rule) for problem in self.batch.problems}
        return [problem for problem in self.problems if (problem.code, problem.table, problem.rule) in stored]

    @property
    def notes(self) -> list[Problem]:
        """About how its rows were read and merged."""
        aside = [*self.reasons, *(problem for problem in self.problems if problem.code in ("change", "undone"))]
        return [problem for problem in self.problems if problem.severity is Severity.NOTE and problem not in aside]

    @property
    def why(self) -> list[str]:
        return [problem.sentence for problem in self.reasons]

    @property
    def advised(self) -> list[Action]:
        """The actions that would deal with its problems."""
        wanted = {action for problem in self.problems for action in problem.actions}
        wanted |= {Action.RERUN} if self.state in _STOPPED else set()
        return [action for action in self.actions if action in wanted]

    def quarantined(self, table: str | None = None) -> int:
        """The rows that are in quarantine now."""
        return sum(
            line["quarantined"] - self.freed[line["table"]] for line in self.ledger if table in (None, line["table"])
        )

    def having(self, problems: Sequence[Problem]) -> "Assessment":
        added = (replace(problem, actions=self._actions_for(problem)) for problem in problems)
        return replace(self, problems=[*self.problems, *added])

    def _actions_for(self, problem: Problem) -> tuple[Action, ...]:
        if problem.code == "undone":
            fitting = {Action.RESTORE}
        elif problem.severity is Severity.ERROR:
            fitting = set(Action) - {Action.UNDO, Action.CLOSE_REVIEWS}
        else:
            fitting = {Action.UNDO} if problem.code in _UNDO_IF_WRONG and self.readers == "this_run" else set()
        return tuple(action for action in self.actions if action in fitting)


class Assessor:
    """Assesses a source's batches, and reads its records only once for all of them."""

    def __init__(self, home: Home, source: str) -> None:
        self.home, self.source = home, source
        self.editions = read_editions(home, source)
        self.shown = {edition.batch: edition for edition in shown(self.editions)}
        self._freed_by_batch: dict[tuple[str, str], Counter[str]] = {}

    def of(self, batch: Batch) -> Assessment:
        state, seen = State.PRUNED if batch.pruned else current_state(self.home, batch), self.shown.get(batch.name)
        is_hidden = batch.state is State.PUBLISHED and not seen
        later = next((e.batch for e in self.shown.values() if e.scope == batch.scope), None) if is_hidden else None
        is_seen = seen and seen.steps == batch.steps and state is State.PUBLISHED
        edition = next((e for e in self.editions if (e.batch, e.steps) == (batch.name, batch.steps)), None)
        undone_by = self._decisions.undoing(batch.name)
        assessment = Assessment(
            batch=batch,
            state=state,
            readers="this_run" if is_seen else "earlier_run" if seen else "later_batch" if later else "nothing",
            superseded_by=later,
            ledger=edition.ledger if edition else stored_ledger(self.home, batch),
            count_freed=partial(self._freed, seen) if seen and seen.steps == batch.steps else Counter,
            open_reviews=sum(line["open_reviews"] for line in seen.ledger) if seen else 0,
            undone_by=undone_by,
            actions=tuple(_possible(batch, state, is_shown=bool(seen), is_undone=bool(undone_by))),
        )
        return assessment.having([*self._unresolved(batch, state), *self._decided(batch, undone_by), *batch.changes])

    def with_tables_to_show(self, batch: Batch) -> Batch:
        """A run that broke off has none of its own, so the batch is shown with those that readers still see."""
        seen = self.shown.get(batch.name)
        return seen.as_batch(batch) if seen and batch.state in (*_STOPPED, State.RUNNING) else batch

    def let_in_since(self, batch: str) -> Iterator[tuple[str, str, int]]:
        """The later batch that brought a parent, the table, and how many of this batch's rows it let in."""
        for edition in self.shown.values():
            for line in edition.ledger:
                if rows := line.get("let_in_from", {}).get(batch):
                    yield edition.batch, line["table"], rows

    @cached_property
    def _decisions(self) -> Decisions:
        with suppress(Damaged):  # `verify` reports that.
            return read_decisions(self.home, self.source)
        return Decisions()

    def _freed(self, edition: Edition) -> Counter[str]:
        stack = Stack(self.home, self.source, [other for other in self.shown.values() if other.scope == edition.scope])
        with_quarantine = (line["table"] for line in edition.ledger if line["quarantined"])
        tables = [table for table in with_quarantine if may_have_settled_rows(stack, edition.batch, table)]
        for table in tables:
            if (edition.scope, table) not in self._freed_by_batch:
                self._freed_by_batch[edition.scope, table] = self._count_freed(stack, table)
        return +Counter({table: self._freed_by_batch[edition.scope, table][edition.batch] for table in tables})

    def _count_freed(self, stack: Stack, table: str) -> Counter[str]:
        freed = freed_rows(stack, table)
        with suppress(duckdb.IOException, duckdb.InvalidInputException), connect_in_memory() as connection:
            return Counter(dict(connection.execute(f"SELECT _batch, count(*) FROM {freed} GROUP BY ALL").fetchall()))
        return Counter()  # A stored file is damaged, which `verify` reports.

    def _unresolved(self, batch: Batch, state: State) -> Iterator[Problem]:
        for problem in batch.problems:
            if problem.code == "run_again" and state is not State.RUNNING:
                continue
            if problem.code == "sink":
                # Its fault is over once the sink has caught up, by whichever run.
                if last_fed(self.home, self.source, problem.figures["sink"]).at < problem.figures["at"]:
                    yield problem
            elif batch.state is State.UNDONE or (batch.drill_seed is not None and problem.holds and problem.acceptable):
                yield replace(problem, severity=min(problem.severity, Severity.WARNING))
            else:
                yield problem

    def _decided(self, batch: Batch, undone_by: Decision | None) -> Iterator[Problem]:
        if undone_by:
            yield note("undone", who=undone_by.who, day=undone_by.when[:10], decision=undone_by.id)
        elif accepted := self._decisions.accepting(batch.name, batch.files):
            yield warning("accepted", who=accepted.who, day=accepted.when[:10])


def _possible(batch: Batch, state: State, *, is_shown: bool, is_undone: bool) -> Iterator[Action]:
    if batch.driver or batch.drill_seed is not None or state in (State.PRUNED, State.RUNNING):
        return
    if state is State.UNDONE:
        yield from [Action.RESTORE] if is_undone else []
        return
    codes = {hold.code for hold in batch.holds}
    yield Action.RERUN
    if "dropped" in codes:
        yield Action.RENAME
    if state is State.HELD and all(hold.acceptable for hold in batch.holds):
        yield Action.ACCEPT if codes.isdisjoint(LOSSES) else Action.ACCEPT_LOSS
    yield Action.UNDO if is_shown or state is State.PUBLISHED else Action.DROP
