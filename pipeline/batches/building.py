"""The one way to make a batch's tables, for runs, decisions, trials, repairs, drills and scripts alike."""

from dataclasses import replace
from functools import cached_property
from typing import cast

from pipeline.batches.drift import Drift, drift_of
from pipeline.batches.history import History, TableFacts
from pipeline.batches.holds import holds_of
from pipeline.batches.kinds import kind_of
from pipeline.batches.old_decisions import with_whole_records
from pipeline.batches.origins import Origin
from pipeline.batches.replacements import find_replacements
from pipeline.batches.senders import SenderWarning, sender_warnings
from pipeline.batches.terms import Keep, basis_of
from pipeline.batches.timeline import Timeline, stamps
from pipeline.engine.drill import Drill
from pipeline.engine.merge_plan import plan_of
from pipeline.engine.plan import Plan, Step
from pipeline.engine.steps.build import Build
from pipeline.engine.steps.fingerprints import shape
from pipeline.engine.surroundings import Surroundings
from pipeline.model.modes import MODES
from pipeline.model.tables import Table
from pipeline.store.batches import Batch, finished_steps
from pipeline.store.holds import LOSSES, Hold
from pipeline.store.published import Edition, Replacement, edition_of, read_editions
from pipeline.store.steps import Steps


class BatchBuild(Build):
    """The engine's build, in its place among the source's batches. It brings `batch` up to date, and saves nothing."""

    def __init__(self, timeline: Timeline, batch: Batch, origin: Origin, keep: Keep) -> None:
        home, self.timeline = timeline.home, timeline
        self.kind, self.basis = kind_of(timeline.source, batch), basis_of(home, timeline.source, batch, keep)
        self.mode, settings = MODES[batch.mode], self.basis.settings
        self.published = timeline.edition(batch.name)
        is_published = self.published is not None and self.published.steps == batch.steps
        before = self.published.stored_steps(home) if self.published and is_published else finished_steps(home, batch)
        plan = plan_of(origin.fit(self.basis.source, settings, batch, before), settings.mode)
        raw = origin.raw_tables(home, plan, settings, batch, before)
        origin.set_date(home, batch, raw)
        batch.mended = batch.mended and raw.files == batch.files
        batch.files, batch.terms = raw.files, self.basis.terms

        around = timeline.surroundings(batch.name, batch) if self.kind.is_real else Surroundings()
        self._stamps = stamps(around)
        decisions = with_whole_records(timeline, plan.source, around.decisions)
        around = replace(around, decisions=decisions, is_mended=batch.mended)
        if (own := self.published) and own.history == self._stamps[0]:
            around = replace(around, still_valid={step: (a, own.steps[step]) for step, a in own.against.items()})
        if self.basis.spelled_as_before:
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
        self.found_at_the_gate: list[Hold] = []

    @cached_property
    def history(self) -> History:
        return History(self.runtime.home, self.batch, self.timeline.editions if self.kind.is_managed else ())

    def holds(self) -> list[Hold]:
        """By every step that is stored, whichever run made it."""
        return [hold for hold in self.faults() if self._is_holding(hold)]

    def holds_of(self, step: Step) -> list[Hold]:
        at_the_gate = [h for h in self._of_the_gate() if step.kind == "judge" and h.table == step.subject.name]
        return [hold for hold in (*self._faults_of(step), *at_the_gate) if self._is_holding(hold)]

    def faults(self) -> list[Hold]:
        """What would hold the batch if nobody had accepted it."""
        return [*(hold for step in self.plan.steps.values() for hold in self._faults_of(step)), *self._of_the_gate()]

    def drift(self, table: Table) -> list[Drift]:
        read, judged = (self.ensure(self.plan.steps[f"{kind}.{table.name}"]) for kind in ("read", "judge"))
        now = TableFacts(self.batch.name, read.file, judged.judged)
        return drift_of(now, self.history.of(table.name), self.mode, self.kind)

    def senders(self, table: Table) -> list[SenderWarning]:
        read, judged = (self.ensure(self.plan.steps[f"{kind}.{table.name}"]) for kind in ("read", "judge"))
        now = TableFacts(self.batch.name, read.file, judged.judged)
        return sender_warnings(table, now, self.history.of(table.name), self.mode)

    @property
    def edition(self) -> Edition:
        return self.edition_of(self.ensure_all())

    @property
    def judged_so_far(self) -> Edition | None:
        """Without the derived tables that a held batch may lack. None unless every table is judged."""
        known = {self.folder(step): self.known(step) for kind in ("read", "judge") for step in self.plan.of_kind(kind)}
        return self.edition_of(cast(Steps, known)) if all(known.values()) else None

    def edition_of(self, steps: Steps) -> Edition:
        history, sequel, decisions = self._stamps
        faults = self.faults()
        tolerated = [hold for hold in faults if self._is_tolerated(hold)]
        return replace(
            edition_of(self.runtime.home, self.batch, steps),
            shape=shape(Plan(self.basis.source)),
            merged=self.plan.merged,
            history=history,
            sequel=sequel,
            decisions=decisions,
            against={step.name: self.against[step.name] for step in self.plan.of_kind("judge")},
            replaces=self._replaces,
            accepted_despite=[hold for hold in faults if hold not in tolerated],
            tolerated=tolerated,
        )

    @cached_property
    def _replaces(self) -> list[Replacement]:
        return find_replacements(self, self.history.of_same_files) if self.kind.is_a_registry else []

    def _of_the_gate(self) -> list[Hold]:
        """Files that were accepted for what readers lost then need that acceptance for as long as they are shown."""
        found = {hold.topic for hold in self.found_at_the_gate}
        return [*(hold for hold in self._lost_then if hold.topic not in found), *self.found_at_the_gate]

    @cached_property
    def _lost_then(self) -> list[Hold]:
        before = self.history.of_same_files
        if self.history.overwritten:  # It may be back only because that acceptance is being reversed.
            stored = read_editions(self.runtime.home, self.batch.source)
            before = History(self.runtime.home, self.batch, stored).of_same_files
        return [hold for hold in before.accepted_despite if hold.kind in LOSSES] if before else []

    def _faults_of(self, step: Step) -> list[Hold]:
        found = holds_of(step, manifest, self.settings) if (manifest := self.known(step)) else ()
        return [hold for hold in found if self.kind.has_thresholds or hold.kind != "threshold"]

    def _is_holding(self, hold: Hold) -> bool:
        if self.timeline.is_undone(self.batch.name, self.batch.path):
            return False
        accepted = self.timeline.decisions.accepting(self.batch.name, self.batch.files, hold)
        return not (hold.acceptable and (accepted or self._is_tolerated(hold)))

    def _is_tolerated(self, hold: Hold) -> bool:
        own = self.published
        if not own or own.steps != self.fingerprints:
            return False
        return any((each.kind, each.table, each.rule) == (hold.kind, hold.table, hold.rule) for each in own.tolerated)
