"""A source's editions and decisions: the one place that says what any batch is judged against."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from pipeline.batches.arrival.following import followed_batch
from pipeline.batches.kinds import kind_of
from pipeline.batches.states import derive_state
from pipeline.engine.context import Context
from pipeline.engine.steps.build import Runtime
from pipeline.hashing import digest
from pipeline.model.declaration.modes import first_come
from pipeline.model.declaration.source import Source
from pipeline.model.facts.problems import Problem, note
from pipeline.store.deciding.decisions import Decision, Decisions, hashes_of, read_decisions
from pipeline.store.disk.home import Home
from pipeline.store.lake.batches import Batch, save_batch
from pipeline.store.lake.published import Edition, Replacement, earlier_than, place_of, read_editions, shown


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
            gone = self.is_undone(edition.batch, edition.path) or not self._is_accepted(edition)
            gone = gone or not self._withdrawn_upstream.isdisjoint(edition.made_from)
            return edition if gone == edition.withdrawn else replace(edition, withdrawn=gone)

        return replace(self, editions=[as_decided(edition) for edition in self.editions])

    def is_undone(self, batch: str, path: str) -> bool:
        return self.decisions.undoing(batch) is not None or self._undone_upstream(path) is not None

    def update_state(self, batch: Batch, holds: Sequence[Problem] = (), faults: Sequence[Problem] = ()) -> None:
        """Gives the batch the state that follows from these editions and decisions. Nothing is saved."""
        own = self.edition(batch.name)
        is_published = bool(own and not own.withdrawn and (own.steps, own.as_of) == (batch.steps, batch.as_of))
        if self.source.follows and (upstream := self._undone_upstream(batch.path)):
            faults = [note("upstream_undone", batch=upstream, source=self.source.follows.source), *faults]
        derive_state(batch, holds, faults, is_published=is_published, is_undone=self.is_undone(batch.name, batch.path))

    def earlier_than(self, name: str, batch: Batch | Edition) -> list[Edition]:
        if (edition := self.shown.get(name)) and (edition.scope, edition.mode) == (batch.scope, batch.mode):
            earlier = self.chains[batch.scope][: self._places[name]]
        else:
            earlier = earlier_than(self.editions, place_of(self.editions, name, batch.arrived, batch.mode), batch.scope)
        return batch.load_mode.judged_against(earlier)

    def later_than(self, batch: str) -> list[Edition]:
        edition = self.shown.get(batch)
        return self.chains[edition.scope][self._places[batch] + 1 :] if edition else []

    def context_of(self, name: str, batch: Batch | Edition) -> Context:
        bearing = self.bearing_on(name, batch.arrived, batch.scope)
        behind = {later for decision in bearing if decision.batch == name for later in decision.behind}
        later = [edition for edition in self.later_than(name) if edition.batch in behind] if behind else []
        rivals = {edition.batch for edition in later}
        releases = [d for d in self._releases if d.batch in rivals or name in d.behind or (d.batch == name)]
        contested = bool(later) or any(name in decision.behind for decision in releases)
        files = hashes_of(batch.files)
        return Context(
            earlier=self.earlier_than(name, batch),
            decisions=bearing,
            later=later,
            releases=releases if contested and first_come([batch]) else [],
            replaced=[each for each in self._replacements.get(name, ()) if files.get(each.table) == each.file],
        )

    def is_behind(self, edition: Edition) -> bool:
        """Says whether it was judged with other decisions, or against other batches, than it would be now."""
        if edition.derived_behind and edition.batch in self.shown and not self.later_than(edition.batch):
            return True
        return (edition.history, edition.sequel, edition.decisions) != stamps(self.context_of(edition.batch, edition))

    def bearing_on(self, batch: str, arrived: str, scope: str) -> list[Decision]:
        """Returns the decisions that change a batch's tables."""
        is_a_registry = kind_of(self.source).is_a_registry

        def bears(decision: Decision) -> bool:
            if decision.kind == "erase":
                return True
            if decision.kind == "undo" or (decision.kind == "accept" and not is_a_registry):
                return False
            # An undone upload never happened, and neither did the changes made to its rows.
            if (
                is_a_registry
                and decision.effects
                and decision.batch != batch
                and self.decisions.undoing(decision.batch)
            ):
                return False
            later = decision.since is not None and arrived >= decision.since and decision.scope in (None, scope)
            applies = (later and batch not in decision.spares) or batch == decision.batch or batch in decision.batches
            return applies and not self._lacks_its_copy(decision, batch)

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

    def _undone_upstream(self, path: str) -> str | None:
        followed = followed_batch(self.home, self.source, self.home.root / path) if self.source.follows else None
        return followed if followed in self._withdrawn_upstream else None

    @cached_property
    def _withdrawn_upstream(self) -> set[str]:
        if not self.source.follows:
            return set()
        return {
            edition.batch
            for edition in self.runtime.published.editions(self.source.follows.source)
            if edition.withdrawn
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
    sequel = digest(around.sequel) if around.sequel else ""
    return stamp_of(around.earlier), sequel, list(dict.fromkeys(decision.id for decision in around.decisions))


def stamp_of(earlier: Sequence[Edition]) -> str:
    """Returns a hash of these editions. Each holds the hash of those before it."""
    if not earlier:
        return ""
    last = earlier[-1]
    return digest(last.history, last.batch, last.hashes, *last.load_mode.dates_that_bear(last))
