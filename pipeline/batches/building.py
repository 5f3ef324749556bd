"""The one way to make a batch's tables, for runs, decisions, trials, repairs, drills and scripts alike."""

from dataclasses import replace
from functools import cached_property

from pipeline.batches.drift import Drift, drift_of
from pipeline.batches.history import History, TableFacts
from pipeline.batches.holds import holds_of
from pipeline.batches.kinds import kind_of
from pipeline.batches.modes import MODES, Judged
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
from pipeline.model.tables import Table
from pipeline.store.batches import Batch, finished_steps
from pipeline.store.holds import Hold
from pipeline.store.published import Edition, edition_of


class BatchBuild(Build):
    """The engine's build, in its place among the source's batches. It brings `batch` up to date, and saves nothing."""

    def __init__(self, timeline: Timeline, batch: Batch, origin: Origin, keep: Keep) -> None:
        home, self.timeline = timeline.home, timeline
        self.kind, self.basis = kind_of(timeline.source, batch), basis_of(home, timeline.source, batch, keep)
        self.mode, settings = MODES[self.basis.settings.mode], self.basis.settings
        self.published = timeline.edition(batch.name)
        is_published = self.published is not None and self.published.steps == batch.steps
        before = self.published.stored_steps(home) if self.published and is_published else finished_steps(home, batch)
        plan = plan_of(origin.fit(self.basis.source, settings, batch, before), settings.mode)
        raw = origin.raw_tables(home, plan, settings, batch, before)
        batch.files, batch.mode, batch.terms = raw.files, settings.mode, self.basis.terms

        around = timeline.surroundings(batch.name, batch) if self.kind.is_real else Surroundings()
        self._stamps = stamps(around)
        around = replace(around, decisions=with_whole_records(timeline, plan.source, around.decisions))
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
        self.holds_from_earlier: list[Hold] = []
        self._losses: dict[str, list[Hold]] = {}

    @cached_property
    def history(self) -> History:
        return History(self.runtime.home, self.batch, self.timeline.editions if self.kind.is_managed else ())

    def holds(self) -> list[Hold]:
        """By every step that is stored, whichever run made it."""
        return [hold for hold in self.faults() if self._is_holding(hold)]

    def holds_of(self, step: Step) -> list[Hold]:
        return [hold for hold in self._faults_of(step) if self._is_holding(hold)]

    def faults(self) -> list[Hold]:
        """What would hold the batch if nobody had accepted it."""
        return [hold for step in self.plan.steps.values() for hold in self._faults_of(step)]

    def drift(self, table: Table) -> list[Drift]:
        read, judged = (self.ensure(self.plan.steps[f"{kind}.{table.name}"]) for kind in ("read", "judge"))
        now = TableFacts(self.batch.name, read.file, judged.judged)
        return drift_of(now, self.history.of(table.name), self.mode, self.kind)

    def senders(self, table: Table) -> list[SenderWarning]:
        read, judged = (self.ensure(self.plan.steps[f"{kind}.{table.name}"]) for kind in ("read", "judge"))
        now = TableFacts(self.batch.name, read.file, judged.judged)
        return sender_warnings(table, now, self.history.of(table.name), self.mode)

    @cached_property
    def edition(self) -> Edition:
        steps = self.ensure_all()
        history, sequel, decisions = self._stamps
        tolerated = [hold for hold in self.faults() if self._is_tolerated(hold)]
        return replace(
            edition_of(self.runtime.home, self.batch, steps),
            shape=shape(Plan(self.basis.source)),
            merged=self.plan.merged,
            history=history,
            sequel=sequel,
            decisions=decisions,
            replaces=find_replacements(self, self.history.of_same_files) if self.kind.by_hand else [],
            accepted_despite=[hold for hold in self.faults() if hold not in tolerated],
            tolerated=tolerated,
        )

    def _faults_of(self, step: Step) -> list[Hold]:
        if not (manifest := self.known(step)):
            return []
        faults = [
            h for h in holds_of(step, manifest, self.settings) if self.kind.has_thresholds or h.kind != "threshold"
        ]
        table = step.subject
        if step.kind != "judge" or not isinstance(table, Table):
            return faults
        restated = [hold for hold in self.holds_from_earlier if hold.table == table.name]
        faults += restated
        if own := self.history.of_same_files:
            # These very files were published before. They need accepting only if they did then.
            kinds = ("shrunk", "dropped") if restated else ("shrunk", "dropped", "restated")
            return faults + [hold for hold in own.accepted_despite if hold.kind in kinds and hold.table == table.name]
        if table.name not in self._losses:
            kept = self.path(self.plan.kept_name(table))
            judged = Judged(self.runtime.home, self.batch, self.settings, table, manifest.judged["ledger"], kept)
            self._losses[table.name] = self.mode.losses(judged, self.history)
        return faults + self._losses[table.name]

    def _is_holding(self, hold: Hold) -> bool:
        if self.timeline.is_undone(self.batch.name, self.batch.path):
            return False
        accepted = self.timeline.decisions.accepting(self.batch.name, self.batch.files)
        return not (hold.acceptable and (accepted or self._is_tolerated(hold)))

    def _is_tolerated(self, hold: Hold) -> bool:
        own = self.published
        if not own or own.steps != self.fingerprints:
            return False
        return any((each.kind, each.table, each.rule) == (hold.kind, hold.table, hold.rule) for each in own.tolerated)
