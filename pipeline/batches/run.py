"""One run of one batch.

`open_run` takes the locks and starts the run. Its caller then has the tables made, and publishes them. However that
ends, the run is finished: the batch's state is recorded, and the locks are released.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import replace

from pipeline.batches.arrival.meaning import decide_mode, takes_turns
from pipeline.batches.arrival.naming import delivered_names, hidden_names, path_to_store
from pipeline.batches.arrival.requests import Request, requested_batch
from pipeline.batches.building.build import BatchBuild
from pipeline.batches.building.origins import Origin, choose_origin
from pipeline.batches.building.terms import Keep
from pipeline.batches.history.outdated import outdated
from pipeline.batches.history.restating import start_build
from pipeline.batches.history.signatures import recipe_signature
from pipeline.batches.history.timeline import Timeline
from pipeline.batches.publishing.proposals import BuiltBatch, carry_out, timeline_to_change
from pipeline.batches.publishing.publication import Publication
from pipeline.engine.drill import Drill
from pipeline.engine.reading.folders import Listing
from pipeline.engine.steps.build import Runtime
from pipeline.errors import HealthpipeError, Held, StepError, UsageError
from pipeline.model.declaration.source import Source
from pipeline.model.facts.problems import Problem, Severity
from pipeline.model.settings.resolving import Settings
from pipeline.store.disk.files import now
from pipeline.store.lake.batches import Batch, RunEntry, State, find_batch, log_run, save_batch
from pipeline.store.lake.steps import Manifest, clear_drafts
from pipeline.store.views import warehouse


@contextmanager
def open_run(
    runtime: Runtime, source: Source, request: Request, report: Callable[["Run"], None] = lambda run: None
) -> Iterator["Run"]:
    """Yields a started run. `report` is called once its outcome is recorded, while the batch is still locked."""
    home = runtime.home.create()
    with ExitStack() as locks:
        locks.enter_context(runtime.locked("batch", source.name, request.batch))
        if in_turn := takes_turns(home, source, requested_batch(home, source, request)):
            locks.enter_context(runtime.locked("source", source.name))
        run = Run(runtime, source, request, in_turn=in_turn)
        # Whoever holds the source's lock may be judging this batch again, in drafts of their own.
        with nullcontext() if in_turn else runtime.locked("source", source.name):
            clear_drafts(home.batch_folder(source.name, request.batch))
        try:
            with run.recording_errors():
                run.start()
                yield run
        except KeyboardInterrupt:
            run.error = StepError("The run was interrupted; run it again to resume.")
            raise
        finally:
            run.finish()
            report(run)


class Run:
    """Takes a batch through `start`, `make_tables`, `publish` and `finish`."""

    def __init__(self, runtime: Runtime, declared: Source, request: Request, *, in_turn: bool) -> None:
        """With `in_turn`, the batch is judged against others, and so the caller holds the source's lock."""
        self.runtime, self.declared, self.request = runtime, declared, request
        self.batch = requested_batch(runtime.home, declared, request)
        self.started_at = now()
        self.started: BatchBuild | None = None
        self.publication: Publication | None = None
        self.error: HealthpipeError | None = None
        self.notes: list[str] = []
        self.faults: list[Problem] = []
        """These failures of the sinks or the warehouse do not keep the batch from being published."""
        self._before = find_batch(runtime.home, declared.name, request.batch)
        self._in_turn = in_turn
        self._delivered_names: list[str] = []
        self._failed_aside = self._was_at_the_gate = False

    def start(self) -> None:
        """Finds the batch's rows, plans its steps, and records that it is running."""
        home, batch = self.runtime.home, self.batch
        batch.last_run = self.runtime.run_id
        listing = self.request.listing.refreshed() if self.request.listing else Listing(home.root / batch.path)
        was_touched = listing.signature != batch.delivery_signature
        batch.delivery_signature = listing.signature
        self._delivered_names = delivered_names(home, batch, listing)
        timeline = timeline_to_change(self.runtime, self.declared)
        origin, keep = choose_origin(
            timeline, batch, self.request, listing, in_turn=self._in_turn, was_touched=was_touched
        )
        self._plan_steps(timeline, origin, keep)
        batch = self.batch
        batch.restated_by, batch.pruned, batch.path = "", False, path_to_store(home, batch)
        # Whoever had to act is not let off until this run has ended well.
        was_red = batch.state is State.RUNNING or any(each.severity is Severity.ERROR for each in batch.problems)
        batch.state, batch.problems = State.RUNNING, [Problem("run_again")] if was_red else []
        self.note_names()
        save_batch(home, batch)

    def make_tables(self) -> bool:
        """Reads and judges every table, then derives and checks. Returns False as soon as the batch is held."""
        for kinds in (("read", "judge"), ("derive", "check")):
            self.build.ensure_all(*kinds)
            if self.is_stopped_by(self.build.holds()):
                return False
        return True

    def publish(self) -> list[Problem]:
        """Takes the tables to the gate, and publishes them. If it may not, it returns what holds the batch."""
        build, batch = self.build, self.batch
        if not build.kind.is_real:
            raise UsageError(f"Batch '{batch.name}' is a drill, and a drill is never published.")
        build.ensure_all()
        proposal, self._was_at_the_gate = BuiltBatch(build), True
        self.publication = carry_out(self.runtime, self.declared, proposal, has_the_lock=self._in_turn)
        self.publication.note_on(batch)
        self.notes += filter(None, [outdated(self.runtime.home, self.declared).sentence])
        if proposal.is_let_through and (published := self.publication.timeline.edition(batch.name)):
            batch.steps = published.steps
        return build.holds()

    def finish(self) -> None:
        """Records the batch's state and the run's log, and brings the warehouse's views up to date."""
        home = self.runtime.home
        self.note_names()
        self._update_state()
        log_run(home, run_entry(self.runtime, self.batch, self.started_at, self.started))
        try:
            warehouse.rebuild(home)
        except StepError as error:
            self.faults.append(Problem.of_error("warehouse", error))
            self._update_state()
        save_batch(home, self.batch)

    # The details of starting and finishing.

    def _plan_steps(self, timeline: Timeline, origin: Origin, keep: Keep) -> None:
        batch = replace(self.batch)  # A copy, so that a build which cannot start leaves the record as it was.
        if keep is Keep.NOTHING:
            decide_mode(self.runtime.home, self.declared, batch)
        self.started = start_build(timeline, batch, origin, keep)
        self.batch, old_settings = batch, self.started.basis.outdated
        batch.recipe_signature = recipe_signature(timeline, batch)
        if old_settings:
            self.notes.append(
                f"It keeps the {' and '.join(old_settings)} that it was published with; "
                "`healthpipe run` on its delivery uses today's."
            )

    def note_names(self) -> None:
        """Notes which file names could be a person's. Each table that is read may show that a name is nobody's."""
        error = str(self.error or "")
        self.batch.hidden_names = hidden_names(self.runtime.home, self.source, self.batch, self._delivered_names, error)

    def _update_state(self) -> None:
        """Gives the batch the state that follows from what is stored, unless its run has failed."""
        batch = self.batch
        faults = [Problem.of_error("failed", self.error), *self.faults] if self.error else self.faults
        if self.started:
            self.measure_losses()
            Timeline.read(self.runtime, self.declared).update_state(batch, self.started.holds(), faults)
        if not self.started or (self.error and batch.state not in (State.PUBLISHED, State.UNDONE)):
            batch.state, batch.problems = State.UNDONE if batch.state is State.UNDONE else State.FAILED, list(faults)
        elif not self.error and self._before and self._was_partial(self._before):
            self.batch = replace(self._before, last_run=batch.last_run, delivery_signature=batch.delivery_signature)

    def _was_partial(self, before: Batch) -> bool:
        """Says whether the run made only some tables of a finished batch anew, as Dagster can be asked to."""
        if self.request.path or before.files != self.batch.files:
            return False
        if before.state is State.UNDONE:
            return self.batch.state is State.UNDONE and not self._was_at_the_gate
        return before.state in (State.PUBLISHED, State.HELD) and self.batch.state is State.UNFINISHED

    # Holds and errors.

    def is_stopped_by(self, holds: Sequence[Problem]) -> bool:
        """A drill is damaged on purpose, so only a broken contract or ledger stops it."""
        return any(self.build.kind.is_real or not hold.acceptable for hold in holds)

    def measure_losses(self) -> None:
        """Takes a batch that a rule holds to the gate, so that whoever accepts it knows what readers would lose."""
        if self.build.kind.is_real and self.build.holds() and not self._was_at_the_gate:
            self._was_at_the_gate = True
            with suppress(HealthpipeError):  # The gate is passed again when the batch is accepted.
                BuiltBatch(self.build).let_through(self.build.timeline)

    @contextmanager
    def aside(self) -> Iterator[None]:
        """Surrounds work whose failure does not fail the batch, such as a sink or a drill on it."""
        try:
            yield
        except Exception:
            self._failed_aside = self.build.kind.is_real
            raise

    @contextmanager
    def recording_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if self._failed_aside or isinstance(error, Held):
                raise
            if isinstance(error, OSError):
                self.error = StepError(f"Cannot write to {self.runtime.home.root}: {error.strerror or error}.")
                raise self.error from None
            bug = StepError(f"Run {self.runtime.run_id} hit a bug in healthpipe ({type(error).__name__}).")
            self.error = error if isinstance(error, HealthpipeError) else bug
            raise

    # What callers ask of a run.

    @property
    def build(self) -> BatchBuild:
        assert self.started
        return self.started

    @property
    def source(self) -> Source:
        """Returns the batch's variant of the declared source."""
        return self.started.basis.source if self.started else self.declared

    @property
    def settings(self) -> Settings:
        return self.build.settings

    @property
    def restated(self) -> list[str]:
        """Names the other batches that publishing changed."""
        return [name for name in (self.publication.batches if self.publication else ()) if name != self.batch.name]

    @property
    def let_in_from(self) -> list[str]:
        """Names the batches whose waiting rows this one let in."""
        edition = self.publication.timeline.shown.get(self.batch.name) if self.publication else None
        return [name for line in (edition.ledger if edition else ()) for name in line.get("let_in_from", ())]

    @property
    def drill(self) -> Drill:
        self.build.drill = self.build.drill or Drill(self.build, 0)
        return self.build.drill

    def score_drill(self) -> Manifest:
        if not self.build.kind.is_real:
            self.batch.steps |= {m.step: m.fingerprint for m in (self.drill.defect_log, self.drill.score)}
        return self.drill.score


def run_entry(runtime: Runtime, batch: Batch, started_at: str, build: BatchBuild | None) -> RunEntry:
    finished, reused = (build.finished, build.reused) if build else ({}, set())
    return RunEntry(
        run_id=runtime.run_id,
        source=batch.source,
        batch=batch.name,
        status=batch.state,
        started_at=started_at,
        finished_at=now(),
        steps_run=len(finished) - len(reused),
        steps_reused=len(reused),
        row_counts={name: table.rows for manifest in finished.values() for name, table in manifest.tables.items()},
        why=" ".join(problem.sentence for problem in batch.problems) or None,
    )
