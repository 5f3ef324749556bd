"""What follows a change: alerts, reports, the sinks, and the sources that read this one."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from uuid import uuid4

from pipeline.batches.arrival.requests import Request, batch_for, latest_to_follow
from pipeline.batches.history.outdated import outdated, outdated_in
from pipeline.batches.history.timeline import Timeline
from pipeline.batches.publishing.changes import Change, in_words
from pipeline.batches.publishing.proposals import TodaysRules, carry_out, judged_anew
from pipeline.batches.publishing.publication import Publication
from pipeline.batches.run import Run, open_run
from pipeline.engine.steps.build import Runtime
from pipeline.errors import HealthpipeError, Held
from pipeline.messages import first_of, joined, text
from pipeline.model.declaration.source import Source
from pipeline.model.facts.problems import Problem
from pipeline.model.settings.resolving import Settings, resolve
from pipeline.report import write_reports
from pipeline.report.alerts import send_alerts
from pipeline.report.run_files import write_log
from pipeline.sinks import feed, sinks_behind, takes_back
from pipeline.sinks.base import Exported
from pipeline.sources import find_source
from pipeline.store.disk.files import now
from pipeline.store.disk.home import Home
from pipeline.store.lake.batches import Batch, State, list_batches, require_batch
from pipeline.store.lake.graph import Graph
from pipeline.store.views import warehouse

CHANGES_SAID = 6


@dataclass
class Aftermath:
    notes: list[str] = field(default_factory=list)
    """These sentences are for the person who made the change."""
    changes: list[Change] = field(default_factory=list)
    """These rows moved in other sources."""


@contextmanager
def reported_run(runtime: Runtime, source: Source, request: Request) -> Iterator[Run]:
    log: list[str] = []

    def say(message: str) -> None:
        log.append(f"{now()}Z {message}")
        runtime.say(message)

    def report(run: Run) -> None:
        for problem in send_alerts(runtime.home, source, _alert_settings(runtime.home, source, run.batch), [run.batch]):
            say(problem)
        write_log(run, log)
        touched = [run.batch.name, *run.restated, *run.let_in_from, *_came_or_went(run.publication)]
        write_reports(runtime.home, source, list(dict.fromkeys(touched)))

    with open_run(replace(runtime, say=say), source, request, report) as run:
        yield run
    if run.publication:
        if run.publication.batches and run.batch.state is not State.PUBLISHED:
            run.notes += _announce(run.publication, [])  # It finished a decision, and the job's sinks have not run.
        # Even if nothing changed, since an earlier run may have been killed before they were up to date.
        run.notes += update_readers(runtime, source).notes


def feed_sink(run: Run, name: str) -> Exported:
    """If it fails, the batch is published all the same, and the nightly run tries the sink again."""
    with run.aside():
        try:
            exported = feed(run.runtime.home, run.declared, run.settings, name)
        except HealthpipeError as error:
            run.faults.append(Problem("sink", figures={"sink": name, "error": str(error), "at": now()}))
            raise
    run.notes += [f"Sink '{name}' wrote to {exported.place}.", *exported.warnings]
    return exported


def run_to_the_end(run: Run) -> None:
    """Takes a run through the steps of the source's job in Dagster, in the same order."""
    if run.make_tables() and run.build.kind.is_real and not run.publish():
        for name in run.settings.sinks:
            with suppress(HealthpipeError):
                feed_sink(run, name)


def after_a_change(publication: Publication, batches: Iterable[str] = ()) -> Aftermath:
    """Follows up any change but a run, with no lock held.

    `batches` are those that it was about, if they did not change.
    """
    notes = _announce(publication, [*batches, *publication.batches])
    followed = update_readers(publication.timeline.runtime, publication.timeline.source)
    return Aftermath(notes + followed.notes, followed.changes)


class Following(TodaysRules):
    """Makes again what read a table that has changed. Whatever needs a person stays as it is, and is stale."""

    def offer(self, timeline: Timeline) -> Publication:
        behind = outdated_in(timeline.runtime.published, timeline.source)
        if behind.tables and behind.declared:
            raise Held(behind.sentence)
        publication = judged_anew(timeline, timeline, behind.batches if behind.tables else [])
        if behind.tables and publication.holds:
            raise Held(joined([*(hold.sentence for hold in publication.holds), behind.sentence]))
        return publication


def update_readers(runtime: Runtime, changed: Source) -> Aftermath:
    """Brings every source that reads this one up to date, each after what it reads."""
    done = Aftermath()
    for name in Graph(runtime.home).with_readers([changed.name])[1:]:
        figures = {"source": name, "changed": changed.name}
        try:
            reader = find_source(runtime.home, name)
            publication = carry_out(runtime, reader, Following())
            if publication.batches:
                done.notes.append(_in_words(publication.changes, figures, expected=runtime.foreseen is not None))
                done.notes += _announce(publication, publication.batches)
            done.changes += publication.changes
            if reader.follows and runtime.foreseen is None and outdated(runtime.home, reader).followed:
                done.notes += _deliver_to_follower(runtime, reader)
        except HealthpipeError as error:
            done.notes.append(text("apply", "not_followed", figures=figures | {"why": str(error)}))
    return done


def _deliver_to_follower(runtime: Runtime, follower: Source) -> list[str]:
    """Runs the other source's newest batch as a delivery to the follower."""
    home = runtime.home
    if path := latest_to_follow(home, follower):
        made = [batch for batch in list_batches(home, follower.name) if batch.path == home.portable(path)]
        if resolve(follower, home.settings(), {}).follow and not (made and made[-1].state is State.UNDONE):
            request = Request(batch_for(home, follower, path.name, path, {}), path)
            with reported_run(replace(runtime, run_id=str(uuid4())), follower, request) as run:
                run_to_the_end(run)
            said = f"Batch {run.batch.name} of {follower.name} was made from it, and is {run.batch.state}."
            return [said, *run.notes]
    return [outdated(home, follower).sentence]


def _in_words(changes: list[Change], figures: dict[str, str], *, expected: bool) -> str:
    """Says how many rows moved in all, and then how many of each derived table."""
    moves = Counter[str]()
    for change in changes:
        moves[change["change"]] += change["count"]
    counts = {"entered": moves["entered"], "left": moves["left"], "altered": moves["changed"]}
    derived = [in_words(change, expected=expected) for change in changes if "." in change["table"]]
    in_all = text("apply", "would_follow" if expected else "followed", figures={**figures, **counts})
    return " ".join([in_all, *first_of(derived, CHANGES_SAID)])


def _announce(publication: Publication, batches: Iterable[str]) -> list[str]:
    """Sends the alerts, writes the reports and feeds the sinks. A trial has changed nothing, and so tells nobody."""
    runtime, source, names = publication.timeline.runtime, publication.timeline.source, list(dict.fromkeys(batches))
    if runtime.foreseen is not None:
        return []
    home, notes = runtime.home, list[str]()
    warehouse.rebuild(home)
    for batch in (require_batch(home, source.name, name) for name in names):
        notes += send_alerts(home, source, _alert_settings(home, source, batch), [batch])
    write_reports(home, source, list(dict.fromkeys([*names, *_came_or_went(publication)])))
    return notes + _feed_sinks(home, source, publication)


def _came_or_went(publication: Publication | None) -> list[str]:
    """Names the batches that came or went as a whole, since their reports say whether readers see them."""
    return [change["batch"] for change in publication.changes if change["whole"]] if publication else []


def _alert_settings(home: Home, source: Source, batch: Batch) -> Settings:
    with suppress(HealthpipeError):
        return resolve(source, home.settings(), batch.overrides)
    with suppress(HealthpipeError, ValueError):  # A run that failed on its own settings must alert too.
        return Settings(**{key: value for key, value in home.settings().items() if key in ("alerts", "ui_url")})
    return Settings()


def _feed_sinks(home: Home, source: Source, publication: Publication) -> list[str]:
    settings = resolve(source, home.settings(), {})
    notes, is_emptied = [], publication.batches and not publication.timeline.shown
    if is_emptied and not all(takes_back(source, sink) for sink in settings.sinks.values()):
        notes.append(f"Nothing of {source.name} is published now, so its sinks still hold what they were last given.")
    for name in sinks_behind(home, source, settings):
        try:
            notes += feed(home, source, settings, name).warnings
        except HealthpipeError as error:
            notes.append(f"Sink '{name}' failed, and the nightly run will try again: {error}")
    return notes
