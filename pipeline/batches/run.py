"""One run of one batch, from taking its locks to recording how it stands."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path

from pipeline.batches.arrival.meaning import mode_today, takes_turns
from pipeline.batches.arrival.naming import delivered_names, hidden_names, path_to_store
from pipeline.batches.arrival.requests import Request, owners, requested_batch
from pipeline.batches.building.build import BatchBuild
from pipeline.batches.building.origins import Origin, Stored, origin_at, still_delivered
from pipeline.batches.building.terms import Keep
from pipeline.batches.history.outdated import outdated
from pipeline.batches.history.restating import start_build
from pipeline.batches.history.signatures import recipe_signature
from pipeline.batches.history.timeline import Timeline
from pipeline.batches.kinds import kind_of
from pipeline.batches.publishing.commit import Publication
from pipeline.batches.publishing.proposals import Delivery, carry_out, timeline_to_change
from pipeline.batches.states import Failed, Started, advance
from pipeline.engine.drill import Drill
from pipeline.engine.reading.folders import signature
from pipeline.engine.steps.build import Runtime
from pipeline.errors import DeliveryError, HealthpipeError, Held, StepError, UsageError
from pipeline.model.problems import Problem
from pipeline.model.settings import Settings
from pipeline.model.source import Source
from pipeline.store import warehouse
from pipeline.store.batches import Batch, RunEntry, State, find_batch, has_raw_tables, list_batches, log_run, save_batch
from pipeline.store.files import now
from pipeline.store.locks import locked
from pipeline.store.published import Edition, is_damaged
from pipeline.store.steps import Manifest, clear_drafts


class Run:
    def __init__(self, runtime: Runtime, declared: Source, request: Request, *, in_turn: bool) -> None:
        """`in_turn`: its mode is cumulative, or was, so the caller holds the source's lock."""
        self.runtime, self.declared, self.request = runtime, declared, request
        self.batch = requested_batch(runtime.home, declared, request)
        self.started_at = now()
        self.started: BatchBuild | None = None
        self.publication: Publication | None = None
        self.error: HealthpipeError | None = None
        self.notes: list[str] = []
        self.faults: list[Problem] = []
        """Of the sinks and the warehouse, which do not keep the batch from being published."""
        self._before = find_batch(runtime.home, declared.name, request.batch)
        self._in_turn = in_turn
        self._delivered: list[str] = []
        self._failed_aside = self._was_at_the_gate = False

    @property
    def build(self) -> BatchBuild:
        assert self.started
        return self.started

    @property
    def source(self) -> Source:
        """The batch's variant of the declared source."""
        return self.started.basis.source if self.started else self.declared

    @property
    def settings(self) -> Settings:
        return self.build.settings

    @property
    def restated(self) -> list[str]:
        """The other batches that publishing changed."""
        return [name for name in (self.publication.batches if self.publication else ()) if name != self.batch.name]

    @property
    def let_in_from(self) -> list[str]:
        """The batches whose waiting rows it let in."""
        edition = self.publication.timeline.shown.get(self.batch.name) if self.publication else None
        return [name for line in (edition.ledger if edition else ()) for name in line.get("let_in_from", ())]

    def start(self) -> None:
        batch, seen = self.batch, self.batch.delivery_signature
        batch.last_run = self.runtime.run_id
        stands = self.request.as_it_stands and has_raw_tables(self.runtime.home, batch)
        if not stands:
            batch.delivery_signature = signature(self.runtime.home.root / batch.path)
        self._delivered = delivered_names(self.runtime.home, batch)
        timeline = timeline_to_change(self.runtime, self.declared)
        origin, keep = (Stored(), Keep.ALL) if stands else self._origin(timeline, seen)
        mode = mode_today(self.runtime.home, self.declared, batch) if keep is Keep.NOTHING else batch.mode
        # On a copy, so that a build which cannot start leaves the record as it was.
        self.started = start_build(timeline, replace(batch, mode=mode), origin, keep)
        self.batch = batch = self.started.batch
        if keep is not Keep.ALL or not self.started.basis.outdated:
            batch.recipe_signature = recipe_signature(timeline, batch)
        if keep is Keep.READING and (kept := self.started.basis.outdated):
            self.notes.append(
                f"It keeps the {' and '.join(kept)} that it was published with; "
                "`healthpipe run` on its delivery uses today's."
            )
        batch.restated_by, batch.pruned, batch.path = "", False, path_to_store(self.runtime.home, batch)
        advance(batch, Started())
        self.note_names()
        save_batch(self.runtime.home, batch)

    def note_names(self) -> None:
        """Which of its files go by number. Each table that is read may show that a name is nobody's."""
        error = str(self.error or "")
        self.batch.hidden_names = hidden_names(self.runtime.home, self.source, self.batch, self._delivered, error)

    def _origin(self, timeline: Timeline, last_seen: str) -> tuple[Origin, Keep]:
        """Says where the rows come from, and which of the batch's settings stay. `last_seen` is a signature."""
        home, batch = self.runtime.home, self.batch
        delivered = origin_at(home, self.declared, home.root / batch.path, self.request.as_of)
        if not batch.steps and delivered.is_a_returned_workbook():
            name = Path(batch.path).name
            raise DeliveryError(f"{name} is a returned workbook; undo this batch, and hand it in with `run`.")
        if not batch.steps or not kind_of(self.declared, batch).is_real:  # A drill's raw tables are the damaged ones.
            return delivered, Keep.NOTHING
        if self.request.path:
            return delivered if self._can_read(delivered, timeline) else Stored(), Keep.NOTHING

        # Nobody has said that what lies there is this batch's, or that today's settings are meant for it.
        edition = timeline.edition(batch.name)
        is_added_up = self._in_turn and edition is not None and edition.files == batch.files
        may_replace_it = self._can_read(delivered, timeline) and self._owns_its_path()
        if may_replace_it and (not is_added_up or self._has_new_content(edition, last_seen)):
            return delivered, Keep.NOTHING
        keep = Keep.READING if is_added_up else Keep.NOTHING
        if not self._is_intact(edition) and still_delivered(home, self.declared, batch):
            return delivered, keep
        return Stored(), keep

    def _can_read(self, delivered: Origin, timeline: Timeline) -> bool:
        batch = self.batch
        is_there = (self.runtime.home.root / batch.path).exists() and not delivered.is_a_returned_workbook()
        return is_there and not timeline.is_undone(batch.name, batch.path)

    def _owns_its_path(self) -> bool:
        """Whether new content in its delivery's place is this batch's, and no other's."""
        batch = self.batch
        owner = owners(self.declared, list_batches(self.runtime.home, batch.source)).get(batch.path, batch)
        return owner.name == batch.name and not kind_of(self.declared, batch).is_closed(batch)

    def _is_intact(self, edition: Edition | None) -> bool:
        """Whether its stored raw tables can stand in for its delivery."""
        home, batch = self.runtime.home, self.batch
        return has_raw_tables(home, batch) and not batch.pruned and not (edition and is_damaged(home, edition))

    def _has_new_content(self, edition: Edition | None, last_seen: str) -> bool:
        """The files are hashed only if they were touched, or if the last run left doubt about what it read."""
        batch = self.batch
        if batch.delivery_signature == last_seen and batch.state is not State.FAILED and self._is_intact(edition):
            return False
        return not still_delivered(self.runtime.home, self.declared, batch)

    @property
    def drill(self) -> Drill:
        self.build.drill = self.build.drill or Drill(self.build, 0)
        return self.build.drill

    def score_drill(self) -> Manifest:
        if not self.build.kind.is_real:
            self.batch.steps |= {m.step: m.fingerprint for m in (self.drill.defect_log, self.drill.score)}
        return self.drill.score

    def publish(self) -> list[Problem]:
        """Publishes the batch, unless it returns what holds it."""
        build, batch = self.build, self.batch
        if not build.kind.is_real:
            raise UsageError(f"Batch '{batch.name}' is a drill, and a drill is never published.")
        build.ensure_all()
        delivery, self._was_at_the_gate = Delivery(build), True
        self.publication = carry_out(self.runtime, self.declared, delivery, has_the_lock=self._in_turn)
        self.publication.note_on(batch)
        self.notes += filter(None, [outdated(self.runtime.home, self.declared).sentence])
        if delivery.is_let_through and (published := self.publication.timeline.edition(batch.name)):
            batch.steps = published.steps
        return build.holds()

    def is_stopped_by(self, holds: Sequence[Problem]) -> bool:
        """A drill is damaged on purpose, so only a broken contract or ledger stops it."""
        return any(self.build.kind.is_real or not hold.acceptable for hold in holds)

    def measure_losses(self) -> None:
        """For a batch that a rule holds before it comes to publishing."""
        if self.build.kind.is_real and self.build.holds() and not self._was_at_the_gate:
            self._was_at_the_gate = True
            with suppress(HealthpipeError):  # The gate is passed again when the batch is accepted.
                Delivery(self.build).let_through(self.build.timeline)

    @contextmanager
    def aside(self) -> Iterator[None]:
        """For work whose failure says nothing about the batch, such as a sink or a drill on it."""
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

    def finish(self) -> None:
        home = self.runtime.home
        self.note_names()
        self._settle()
        log_run(home, run_entry(self.runtime, self.batch, self.started_at, self.started))
        try:
            warehouse.rebuild(home)
        except StepError as error:
            self.faults.append(Problem.of_error("warehouse", error))
            self._settle()
        save_batch(home, self.batch)

    def _settle(self) -> None:
        """Gives the batch the state that follows from what is stored, unless its run has failed."""
        batch = self.batch
        faults = [Problem.of_error("failed", self.error), *self.faults] if self.error else self.faults
        if not self.started:
            advance(batch, Failed(faults))
            return
        self.measure_losses()
        advance(batch, Timeline.read(self.runtime, self.declared).standing(batch, self.started.holds(), faults))
        if self.error:
            if batch.state not in (State.PUBLISHED, State.UNDONE):
                advance(batch, Failed(faults))
        elif self._before and self._has_settled_nothing(self._before):
            self.batch = replace(self._before, last_run=batch.last_run, delivery_signature=batch.delivery_signature)

    def _has_settled_nothing(self, before: Batch) -> bool:
        """Whether the run made only some tables of a settled batch anew, as Dagster can be asked to."""
        if self.request.path or before.files != self.batch.files:
            return False
        if before.state is State.UNDONE:
            return self.batch.state is State.UNDONE and not self._was_at_the_gate
        return before.state in (State.PUBLISHED, State.HELD) and self.batch.state is State.UNFINISHED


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


@contextmanager
def open_run(
    runtime: Runtime, source: Source, request: Request, report: Callable[[Run], None] = lambda run: None
) -> Iterator[Run]:
    """`report` is called once the run's outcome is recorded, while the batch is still locked."""
    home = runtime.home.create()
    with ExitStack() as locks:

        def say_waiting() -> None:
            runtime.say("waiting for another run")

        def take(*name: str) -> None:
            locks.enter_context(locked(home, *name, waiting=say_waiting))

        take("batch", source.name, request.batch)
        if in_turn := takes_turns(home, source, requested_batch(home, source, request)):
            take("source", source.name)
        run = Run(runtime, source, request, in_turn=in_turn)
        # Whoever holds the source's lock may be judging this batch again, in drafts of their own.
        with nullcontext() if in_turn else locked(home, "source", source.name, waiting=say_waiting):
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
