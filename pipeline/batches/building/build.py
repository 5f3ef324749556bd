"""The one way to make a batch's tables, for runs, decisions, trials, repairs, drills and scripts alike."""

from dataclasses import replace
from functools import cached_property
from typing import cast

from pipeline.batches.building.holds import holds_of
from pipeline.batches.building.origins import Origin
from pipeline.batches.building.replacements import find_replacements
from pipeline.batches.building.terms import Keep, basis_of
from pipeline.batches.finding_rules import finding_rules_of
from pipeline.batches.history.timeline import Timeline, stamps
from pipeline.batches.kinds import kind_of
from pipeline.engine.context import Context
from pipeline.engine.drill import Drill
from pipeline.engine.merge_plan import plan_of
from pipeline.engine.plan import Plan, Step
from pipeline.engine.steps.build import Build
from pipeline.engine.steps.erasing import Erasing
from pipeline.engine.steps.fingerprints import rules_of, shape
from pipeline.model.facts.problems import LOSSES, Problem
from pipeline.store.deciding.erasures import Erasures, erasures_upstream
from pipeline.store.lake.batches import Batch, finished_steps
from pipeline.store.lake.published import Edition, Replacement, edition_of, read_editions
from pipeline.store.lake.steps import Steps


class BatchBuild(Build):
    """Puts the engine's build in its place among the source's batches.

    It brings `batch` up to date, and saves nothing.
    """

    def __init__(self, timeline: Timeline, batch: Batch, origin: Origin, keep: Keep) -> None:
        home, self.timeline = timeline.home, timeline
        self.kind, self.basis = kind_of(timeline.source, batch), basis_of(home, timeline.source, batch, keep)
        settings = self.basis.settings
        self.published = timeline.edition(batch.name)
        is_published = self.published is not None and self.published.steps == batch.steps
        before = self.published.stored_steps(home) if self.published and is_published else finished_steps(home, batch)
        plan = plan_of(origin.fit(self.basis.source, settings, batch, before), settings.mode)
        raw = origin.raw_tables(home, plan, settings, batch, before)
        if erasures := [*timeline.decisions.erasures, *erasures_upstream(home, plan.source)]:
            raw = Erasing(raw, Erasures(home, erasures), before)
        origin.set_date(home, batch, raw)
        batch.files, batch.terms = raw.files, self.basis.terms

        around = timeline.context_of(batch) if self.kind.is_real else Context()
        self._history, self._sequel, self._decisions = stamps(around)
        if (own := self.published) and own.history == self._history:
            around = replace(around, still_valid={step: (a, own.steps[step]) for step, a in own.against.items()})
        # The rows that proved how dates are written may have been erased.
        if self.basis.spelled_as_before or (erasures and keep is not Keep.NOTHING):
            judged = (manifest.judged for manifest in before.values() if manifest.kind == "judge")
            around = replace(around, spellings={facts["ledger"]["table"]: facts["spellings"] for facts in judged})
        self.drill: Drill | None = None
        if batch.drill_seed is not None:
            self.drill = Drill(Build(timeline.runtime, plan, settings, batch, raw), batch.drill_seed)
            raw, self.drill.damaged = self.drill.damaged.raw, self
            batch.files = raw.files
        super().__init__(timeline.runtime, plan, settings, batch, raw, around)
        batch.steps = dict(self.fingerprints)
        read = (table for step in plan.steps.values() for table in step.foreign)
        batch.foreign = {table: other.content for table in read if (other := self.foreign(table))}
        self.found_at_the_gate: list[Problem] = []

    @property
    def of_same_files(self) -> Edition | None:
        """Returns its published edition, unless other files have been delivered since."""
        return self.published if self.published and self.published.files == self.batch.files else None

    def holds(self) -> list[Problem]:
        """Returns what holds the batch in every step that is stored, whichever run made it."""
        return [hold for hold in self.faults() if self._is_holding(hold)]

    def holds_of(self, step: Step) -> list[Problem]:
        at_the_gate = [h for h in self._of_the_gate() if step.kind == "judge" and h.table == step.subject.name]
        return [hold for hold in (*self._faults_of(step), *at_the_gate) if self._is_holding(hold)]

    def faults(self) -> list[Problem]:
        """Returns what would hold the batch if nobody had accepted it."""
        return [*(hold for step in self.plan.steps.values() for hold in self._faults_of(step)), *self._of_the_gate()]

    @property
    def edition(self) -> Edition:
        return self.edition_of(self.ensure_all())

    @property
    def judged_so_far(self) -> Edition | None:
        """Returns the batch's edition without its derived tables, or None unless every table is judged."""
        known = {self.folder(step): self.known(step) for kind in ("read", "judge") for step in self.plan.of_kind(kind)}
        return self.edition_of(cast(Steps, known)) if all(known.values()) else None

    def edition_of(self, steps: Steps) -> Edition:
        faults = self.faults()
        tolerated = [hold for hold in faults if self._is_tolerated(hold)]
        return replace(
            self.plan.laid_out(edition_of(self.runtime.home, self.batch, steps)),
            shape=shape(Plan(self.basis.source)),
            rules=rules_of(Plan(self.basis.source, self.settings.mode), self.settings),
            finding_rules=finding_rules_of(self.basis.source, self.parameters),
            history=self._history,
            sequel=self._sequel,
            decisions=self._decisions,
            against={step.name: self.against[step.name] for step in self.plan.of_kind("judge")},
            replaces=self._replaces,
            accepted_despite=[hold for hold in faults if hold not in tolerated],
            tolerated=tolerated,
        )

    @cached_property
    def _replaces(self) -> list[Replacement]:
        return find_replacements(self, self.of_same_files) if self.kind.is_a_registry else []

    def _of_the_gate(self) -> list[Problem]:
        """Files that were accepted for what readers lost then need that acceptance for as long as they are shown."""
        found = {hold.topic for hold in self.found_at_the_gate}
        return [*(hold for hold in self._lost_then if hold.topic not in found), *self.found_at_the_gate]

    @cached_property
    def _lost_then(self) -> list[Problem]:
        before = self.of_same_files
        # Other files may be back only because that acceptance is being reversed.
        if not before and self.published and not self.published.withdrawn:
            stored = read_editions(self.runtime.home, self.batch.source)
            before = next((e for e in stored if (e.batch, e.files) == (self.batch.name, self.batch.files)), None)
        return [hold for hold in before.accepted_despite if hold.code in LOSSES] if before else []

    def _faults_of(self, step: Step) -> list[Problem]:
        found = holds_of(step, manifest, self.settings) if (manifest := self.known(step)) else ()
        return [hold for hold in found if self.kind.has_thresholds or hold.code != "threshold"]

    def _is_holding(self, hold: Problem) -> bool:
        if self.timeline.is_undone(self.batch):
            return False
        accepted = self.timeline.decisions.accepting(self.batch.name, self.batch.files, hold)
        return not (hold.acceptable and (accepted or self._is_tolerated(hold)))

    def _is_tolerated(self, hold: Problem) -> bool:
        own = self.published
        if not own or own.steps != self.fingerprints:
            return False
        return any((each.code, each.table, each.rule) == (hold.code, hold.table, hold.rule) for each in own.tolerated)
