"""One message for each held, failed or urgent batch, overdue source and failed fetch. None holds patient data."""

import logging
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from pipeline.assessment import Assessment, Assessor
from pipeline.assessment.actions import batch_address
from pipeline.assessment.findings import urgent_in
from pipeline.batches.kinds import kind_of
from pipeline.hashing import digest
from pipeline.messages import joined, text
from pipeline.model.declaration.source import Source
from pipeline.model.facts.problems import Problem
from pipeline.model.settings.environment import looked_up
from pipeline.model.settings.resolving import Settings
from pipeline.store.disk.files import write_json
from pipeline.store.disk.home import Home
from pipeline.store.disk.locks import locked
from pipeline.store.disk.records import find_record
from pipeline.store.exchanges.fetches import fetch_problem
from pipeline.store.lake.batches import Batch, State
from pipeline.store.lake.freshness import overdue
from pipeline.store.lake.hidden_names import hiding, masked

SECONDS_BEFORE_RETRY = 300
SECONDS_FOR_ALL = 20.0
"""Of the 60 that Dagster gives a sensor."""
_loading = threading.Lock()


@dataclass(frozen=True)
class Sent:
    identity: str
    retry_at: float | None = None
    """Set if sending failed."""
    reached: Sequence[str] = ()
    """Meanwhile, a hash of each receiver that has the message."""


def send_alerts(home: Home, source: Source, settings: Settings, batches: Iterable[Batch]) -> list[str]:
    """Sends each receiver whatever it lacks, and returns why anything could not be sent."""
    if not settings.alerts:
        return []
    record, receivers = home.lake / source.name / "alerts.json", {digest(each): each for each in settings.alerts}
    with locked(home, "alerts", source.name):
        before = find_record(record, dict[str, Sent]) or {}
        after, messages = dict(before), dict[str, tuple[str, str]]()
        for topic, identity, title, body in _situations(home, source, settings, batches):
            known = before.get(topic, Sent(""))
            if not title:
                after.pop(topic, None)
            elif known.identity != identity or time.time() > (known.retry_at or float("inf")):
                after[topic], messages[topic] = known if known.identity == identity else Sent(identity), (title, body)
        rounds = [
            _Round(key, address, {topic: each for topic, each in messages.items() if key not in after[topic].reached})
            for key, address in receivers.items()
        ]
        _run_at_once([each for each in rounds if each.messages])
        for topic in messages:
            reached = [each.key for each in rounds if topic in each.sent or topic not in each.messages]
            identity = after[topic].identity
            is_done = len(reached) == len(rounds)
            after[topic] = Sent(identity) if is_done else Sent(identity, time.time() + SECONDS_BEFORE_RETRY, reached)
        if after != before:
            write_json(record, after)
    failed = ((at, each) for at, each in enumerate(rounds, 1) if len(each.sent) < len(each.messages))
    return [f"The alert was not sent to entry {at} of the setting alerts: {each.problem}" for at, each in failed]


def _situations(home: Home, source: Source, settings: Settings, batches: Iterable[Batch]) -> Iterator[tuple[str, ...]]:
    """A topic, what tells one occurrence from the next, a title and a body. All is well where the title is empty."""
    ui, assessor = settings.ui_url.rstrip("/"), Assessor(home, source.name)
    checks = f"{ui}/assets/{source.name}/audit/published?view=checks"
    for each in (assessor.of(batch) for batch in batches if kind_of(source, batch).is_real):
        if each.state is State.RUNNING or (each.state in (State.NEW, State.UNFINISHED) and not each.needs_a_person):
            continue
        batch, figures = each.batch, {"source": source.name, "batch": each.batch.name, "label": each.label}
        title = text("alert", "title_published" if each.state is State.PUBLISHED else "title", figures=figures)
        # A failure's message can quote a file's name or header, so only a hold's own sentences are sent.
        why = each.why if each.state is State.HELD else [text("alert", "reason_withheld")]
        why = masked(why, hiding(home, source.name, batch)) if each.needs_a_person else why
        body = f"{joined([*why, each.for_readers])}\n{checks}&checkDetail=all_clear"
        yield f"batch {batch.name}", digest(str(each.state), batch.files), title if each.needs_a_person else "", body
        urgent = joined([f"{problem.sentence} {problem.fix}" for problem in _urgent(home, source, each)])
        title = text("alert", "title_urgent", figures=figures) if urgent else ""
        link = settings.console_url.rstrip("/") + batch_address(source.name, batch.name)
        yield f"urgent {batch.name}", digest(batch.files), title, f"{urgent}\n{link}"
    problem = fetch_problem(home, source.name)  # One message, however often it is tried again.
    yield "fetch", "failed", f"healthpipe: {source.name} cannot be fetched" if problem else "", f"{problem}\n{checks}"
    late = overdue(home, source.name)
    title = text("alert", "overdue", figures={"source": source.name}) if late else ""
    yield "overdue", digest(late), title, f"{late}\n{checks}"


def _urgent(home: Home, source: Source, assessment: Assessment) -> Iterator[Problem]:
    is_current = assessment.readers == "this_run" or assessment.state is State.HELD
    for table in source.tables if is_current else ():
        yield from urgent_in(home, source, assessment.batch, table)


@dataclass
class _Round:
    """One receiver's messages. Nothing names its address, which may hold a password."""

    key: str
    address: str
    messages: dict[str, tuple[str, str]]
    sent: list[str] = field(default_factory=list)
    problem: str = "it was too slow, and will be tried again."

    def run(self, deadline: float) -> None:
        try:
            import apprise
        except ImportError:
            self.problem = "install healthpipe's extra `alerts`."
            return
        logging.getLogger("apprise").disabled = True
        sender, address = apprise.Apprise(), self.address
        with _loading:
            is_known = sender.add(looked_up(address))
        if not is_known:
            self.problem = "it is not an Apprise URL."
        for topic, (title, body) in self.messages.items() if is_known else ():
            if time.monotonic() > deadline:
                return
            if not sender.notify(body, title, apprise.NotifyType.FAILURE, apprise.NotifyFormat.TEXT):
                self.problem = "it refused, or could not be reached, and will be tried again."
                return
            self.sent.append(topic)


def _run_at_once(rounds: Sequence[_Round]) -> None:
    """No message is begun in the second half of the time, so that one under way can still be counted."""
    started = time.monotonic()
    threads = [threading.Thread(target=each.run, args=[started + SECONDS_FOR_ALL / 2], daemon=True) for each in rounds]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(max(started + SECONDS_FOR_ALL - time.monotonic(), 0))
