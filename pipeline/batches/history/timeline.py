"""A source's editions and decisions: the one place that says what any batch is judged against."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from pipeline.batches.kinds import kind_of
from pipeline.engine.context import Context
from pipeline.engine.steps.build import Runtime
from pipeline.hashing import digest
from pipeline.model.declaration.modes import first_come
from pipeline.model.declaration.source import Source
from pipeline.model.facts.problems import Problem, note
from pipeline.store.deciding.decisions import Decision, Decisions, hashes_of, ids_of, read_decisions
from pipeline.store.disk.home import Home
from pipeline.store.lake.batches import Batch, State, save_batch
from pipeline.store.lake.published import Edition, Followed, Replacement, earlier_than, place_of, read_editions, shown


@dataclass(frozen=True)
class Timeline:
    """Holds a source's editions and decisions, as they are stored or as they would be after a change."""

    runtime: Runtime
    source: Source
    editions: Sequence[Edition]
    decisions: Decisions
    last_agreed: Sequence[Edition] = ()
    """These are the editions as they were when each last agreed with those before it."""

    @classmethod
    def read(cls, runtime: Runtime, source: Source) -> "Timeline":
        stored, decisions = read_editions(runtime.home, source.name), read_decisions(runtime.home, source.name)
        return cls(runtime, source, runtime.published.editions(source.name), decisions, last_agreed=stored)

    @property
    def home(self) -> Home:
        return self.runtime.home

    def edition(self, batch: str) -> Edition | None:
        return self._by_batch.get(batch)

    @cached_property
    def shown(self) -> dict[str, Edition]:
        return {edition.batch: edition for edition in shown(self.editions)}

    @cached_property
    def chains(self) -> dict[str, list[Edition]]:
        """Returns what readers see, by scope. Each edition is judged against those before it."""
        chains = defaultdict(list)
        for edition in self.shown.values():
            chains[edition.scope].append(edition)
        return chains

    def with_decisions(self, new: Sequence[Decision]) -> "Timeline":
        return replace(self, decisions=Decisions([*self.decisions.history, *new]))

    def with_edition(self, edition: Edition) -> "Timeline":
        if old := self.edition(edition.batch):
            displaced = old.displaced if old.files == edition.files else None
            if not (old.withdrawn or old.pruned) and (old.files != edition.files or not old.accepted_despite):
                displaced = replace(old, displaced=None)
            edition = replace(edition, revision=old.revision, displaced=displaced if edition.accepted_despite else None)
            edition = replace(edition, renewed=old.renewed or old.arrived != edition.arrived)
        editions, place = list(self.editions), place_of(self.editions, edition.batch, edition.arrived, edition.mode)
        editions[place : place + bool(old)] = [edition]
        return replace(self, editions=editions)

    def with_withdrawals(self) -> "Timeline":
        """Takes each edition from readers, or gives it back, as the decisions in force demand."""

        def as_decided(edition: Edition) -> Edition:
            if edition.displaced and not self._is_accepted(edition):
                return as_decided(replace(edition.displaced, revision=edition.revision))
            gone = self.is_undone(edition) or not self._is_accepted(edition)
            gone = gone or any(each.batch in edition.made_from for each in self._withdrawn_upstream)
            return edition if gone == edition.withdrawn else replace(edition, withdrawn=gone)

        return replace(self, editions=[as_decided(edition) for edition in self.editions])

    def is_undone(self, batch: Batch | Edition) -> bool:
        return self.decisions.undoing(batch.name) is not None or batch.followed in self._withdrawn_upstream

    def update_state(self, batch: Batch, holds: Sequence[Problem] = (), faults: Sequence[Problem] = ()) -> None:
        """Gives the batch the state that follows from these editions and decisions. Nothing is saved."""
        own, batch.problems = self.edition(batch.name), [*holds, *faults]
        if batch.drill_seed is not None:
            batch.state = State.DRILL
        elif self.is_undone(batch):
            upstream = self._withdrawn_upstream & {batch.followed}
            batch.state = State.UNDONE
            batch.problems = [*(note("upstream_undone", **each._asdict()) for each in upstream), *faults]
        elif holds:
            batch.state = State.HELD
        elif own and not own.withdrawn and own.is_the_run_of(batch):
            batch.state = State.PUBLISHED
        else:
            batch.state = State.UNFINISHED if batch.steps else State.NEW

    def earlier_than(self, batch: Batch | Edition) -> list[Edition]:
        name = batch.name
        if (edition := self.shown.get(name)) and (edition.scope, edition.mode) == (batch.scope, batch.mode):
            earlier = self.chains[batch.scope][: self._places[name]]
        else:
            earlier = earlier_than(self.editions, place_of(self.editions, name, batch.arrived, batch.mode), batch.scope)
        return batch.load_mode.judged_against(earlier)

    def later_than(self, batch: str) -> list[Edition]:
        edition = self.shown.get(batch)
        return self.chains[edition.scope][self._places[batch] + 1 :] if edition else []

    def context_of(self, batch: Batch | Edition) -> Context:
        name, bearing = batch.name, self.bearing_on(batch)
        behind = {later for decision in bearing if decision.batch == name for later in decision.behind}
        later = [edition for edition in self.later_than(name) if edition.batch in behind] if behind else []
        rivals = {edition.batch for edition in later}
        releases = [d for d in self._releases if d.batch in rivals or name in d.behind or (d.batch == name)]
        contested = bool(later) or any(name in decision.behind for decision in releases)
        files = hashes_of(batch.files)
        return Context(
            earlier=self.earlier_than(batch),
            decisions=bearing,
            later=later,
            releases=releases if contested and first_come([batch]) else [],
            replaced=[each for each in self._replacements.get(name, ()) if files.get(each.table) == each.file],
        )

    def is_behind(self, edition: Edition) -> bool:
        """Says whether it was judged with other decisions, or against other batches, than it would be now."""
        if edition.derived_behind and edition.batch in self.shown and not self.later_than(edition.batch):
            return True
        return (edition.history, edition.sequel, edition.decisions) != stamps(self.context_of(edition))

    def bearing_on(self, batch: Batch | Edition) -> list[Decision]:
        """Returns the decisions that change a batch's tables."""
        name, is_a_registry = batch.name, kind_of(self.source).is_a_registry

        def bears(decision: Decision) -> bool:
            if decision.kind == "erase":
                return True
            if decision.kind == "undo" or (decision.kind == "accept" and not is_a_registry):
                return False
            is_own = decision.batch == name
            # An undone upload never happened, and neither did the changes made to its rows.
            if is_a_registry and decision.effects and not is_own and self.decisions.undoing(decision.batch):
                return False
            is_later = decision.since is not None and batch.arrived >= decision.since
            reaches = is_later and decision.scope in (None, batch.scope) and name not in decision.spares
            return (reaches or is_own or name in decision.batches) and not self._lacks_its_copy(decision, name)

        return [decision for decision in self.decisions.in_force if bears(decision)]

    def _lacks_its_copy(self, decision: Decision, judged: str) -> bool:
        """Copies are withheld for the sake of one that stays. In the judged batch itself, the engine looks for it."""
        for effect in (effect for effect in decision.effects if effect.does == "stay" and effect.batch != judged):
            edition = self.shown.get(effect.batch)
            if not edition or not decision.files.items() <= hashes_of(edition.files).items():
                return True
        return False

    def _is_accepted(self, edition: Edition) -> bool:
        return not edition.accepted_despite or self.decisions.accepting(edition.batch, edition.files) is not None

    @cached_property
    def _withdrawn_upstream(self) -> set[Followed]:
        upstream = [self.source.follows.source] if self.source.follows else []
        return {
            Followed(name, e.batch) for name in upstream for e in self.runtime.published.editions(name) if e.withdrawn
        }

    @cached_property
    def _by_batch(self) -> dict[str, Edition]:
        return {edition.batch: edition for edition in self.editions}

    @cached_property
    def _places(self) -> dict[str, int]:
        return {edition.batch: place for chain in self.chains.values() for place, edition in enumerate(chain)}

    @cached_property
    def _releases(self) -> list[Decision]:
        """Returns the releases whose rows wait behind later batches. A merged row never waits: it is a version."""
        queueing = {edition.batch for edition in first_come(self.shown.values())}
        return [d for d in self.decisions.in_force if d.kind == "release" and d.batch in queueing]

    @cached_property
    def _replacements(self) -> dict[str, list[Replacement]]:
        found = defaultdict(list)
        for each in (each for edition in self.shown.values() for each in edition.replaces):
            found[each.batch].append(each)
        return found


def record_state(timeline: Timeline, batch: Batch, holds: Sequence[Problem] = ()) -> None:
    timeline.update_state(batch, holds)
    save_batch(timeline.home, batch)


def stamps(around: Context) -> tuple[str, str, list[str]]:
    """Returns what an edition records of its context."""
    return stamp_of(around.earlier), digest(around.sequel) if around.sequel else "", ids_of(around.decisions)


def stamp_of(earlier: Sequence[Edition]) -> str:
    """Returns a hash of these editions. Each holds the hash of those before it."""
    if not earlier:
        return ""
    last = earlier[-1]
    return digest(last.history, last.batch, last.hashes, *last.load_mode.dates_that_bear(last))
