"""What follows a run or a decision: alerts, reports, the sources that follow this one, and the sinks."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from pipeline.batches.applying import offer_todays_rules, publish_todays_rules
from pipeline.batches.arrival.following import followers_of
from pipeline.batches.arrival.requests import Request
from pipeline.batches.history.other_rules import other_rules
from pipeline.batches.history.restating import restated
from pipeline.batches.history.timeline import Timeline
from pipeline.batches.publishing.changes import Change
from pipeline.batches.publishing.commit import Publication, publish, timeline_to_change
from pipeline.batches.publishing.gate import examine
from pipeline.batches.run import Run, open_run
from pipeline.engine.steps.build import Runtime
from pipeline.errors import Damaged, HealthpipeError, Held
from pipeline.messages import joined, text
from pipeline.model.problems import Problem
from pipeline.model.settings import Settings, resolve
from pipeline.model.source import Source
from pipeline.report import write_reports
from pipeline.report.alerts import send_alerts
from pipeline.report.run_files import write_log
from pipeline.sinks import feed, sinks_behind, takes_back
from pipeline.sinks.base import Exported
from pipeline.sources import find_source
from pipeline.store import warehouse
from pipeline.store.batches import Batch, State, require_batch
from pipeline.store.files import now
from pipeline.store.home import Home
from pipeline.store.locks import locked
from pipeline.store.published import read_shown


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
    # It finished a decision, and the job's sinks do not run after a batch that is not published.
    if run.publication and run.publication.batches and run.batch.state is not State.PUBLISHED:
        run.notes += after_a_decision(runtime, source, run.publication, [])[0]
    elif run.publication and run.publication.batches:
        run.notes += _judge_readers_again(runtime, source)[0]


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
    """What the source's job does in Dagster, in the same order."""
    build = run.build
    for kinds in (("read", "judge"), ("derive", "check")):
        steps = [step for step in build.plan.steps.values() if step.kind in kinds]
        with build.head_start(steps):
            for step in steps:
                build.ensure(step)
        if run.is_stopped_by(build.holds()):
            return
    if build.kind.is_real and not run.publish():
        for name in run.settings.sinks:
            with suppress(HealthpipeError):
                feed_sink(run, name)


def after_a_decision(
    runtime: Runtime, source: Source, publication: Publication, batches: Iterable[str]
) -> tuple[list[str], list[Change]]:
    """Returns what to tell the person, and the rows that changed in other sources. No lock is held."""
    home, notes, changes = runtime.home, list[str](), list[Change]()
    touched = [(source, publication, list(dict.fromkeys(batches)))]
    for name in followers_of(home, source.name):
        try:
            follower = find_source(home, name)
            with locked(home, "source", name):
                followed = publish(runtime, follower)
        except HealthpipeError as error:
            notes.append(f"{name}, which is made from {source.name}, could not follow: {error}")
            continue
        changes += followed.changes
        notes += _out_of_date(publication, followed)
        touched.append((follower, followed, followed.batches))
    warehouse.rebuild(home)
    for each, published, names in touched:
        for batch in (require_batch(home, each.name, name) for name in names):
            notes += send_alerts(home, each, _alert_settings(home, each, batch), [batch])
        write_reports(home, each, list(dict.fromkeys([*names, *_came_or_went(published)])))
        notes += _feed_sinks(home, each, published)
    of_readers = _judge_readers_again(runtime, source) if publication.batches else ([], [])
    return notes + of_readers[0], changes + of_readers[1]


def _judge_readers_again(runtime: Runtime, changed: Source) -> tuple[list[str], list[Change]]:
    """The sources whose rules read its tables. One whose own rules have changed too waits for a person."""
    home, notes, changes = runtime.home, list[str](), list[Change]()
    for name in home.stored_sources():
        figures: dict[str, object] = {"source": name, "changed": changed.name}
        with suppress(Damaged):  # `verify` reports that.
            if not any(t.startswith(f"{changed.name}.") for e in read_shown(home, name) for t in e.foreign):
                continue
            try:
                with locked(home, "source", name):
                    reader = find_source(home, name)
                    if not (outdated := other_rules(home, reader)).lists:
                        continue
                    if outdated.declared:
                        raise Held(outdated.sentence)
                    passage = offer_todays_rules(timeline_to_change(runtime, reader))
                    if passage.holds:
                        raise Held(joined([*(hold.sentence for hold in passage.holds), outdated.sentence]))
                    published = publish_todays_rules(passage)
                said, further = after_a_decision(runtime, reader, published, published.batches)
            except HealthpipeError as error:
                notes.append(text("apply", "not_followed", figures=figures | {"why": str(error)}))
                continue
            moves = Counter[str]()
            for change in (c for c in published.changes if "." not in c["table"]):
                moves[change["change"]] += change["count"]
            figures |= {what: moves[what] for what in ("entered", "left")} | {"altered": moves["changed"]}
            notes += [text("apply", "followed", figures=figures), *said]
            changes += [*published.changes, *further]
    return notes, changes


def _came_or_went(publication: Publication | None) -> list[str]:
    """Their reports say whether readers see them."""
    return [change["batch"] for change in publication.changes if change["whole"]] if publication else []


def foreseen_in_followers(upstream: Timeline) -> list[Change]:
    changes = []
    for name in followers_of(upstream.home, upstream.source.name):
        with suppress(HealthpipeError):  # The decision itself says what is wrong with that source.
            follower = Timeline.read(upstream.runtime, find_source(upstream.home, name))
            changes += examine(restated(replace(follower, upstream=upstream.editions))).changes
    return changes


def _out_of_date(upstream: Publication, follower: Publication) -> list[str]:
    source, name = upstream.timeline.source.name, follower.timeline.source.name
    current = list(upstream.timeline.shown)
    is_made_from_them = any((e.made_from or [Path(e.path).name]) == current for e in follower.timeline.shown.values())
    if not upstream.changes or not current or (is_made_from_them and all(c["whole"] for c in upstream.changes)):
        return []
    return [f"{name} is not yet made from {source} as it is now; its sensor or its next run does that."]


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
