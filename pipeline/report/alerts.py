"""One message for each held or failed batch and each overdue source. None holds patient data."""

import logging
import os
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from urllib.parse import quote

from pipeline.batches.kinds import kind_of
from pipeline.batches.states import NEED_A_PERSON, current_state
from pipeline.hashing import digest
from pipeline.model.settings import Settings
from pipeline.model.source import Source
from pipeline.store.batches import Batch, State
from pipeline.store.files import write_json
from pipeline.store.freshness import overdue
from pipeline.store.home import Home
from pipeline.store.locks import locked
from pipeline.store.records import find_record

SECONDS_BEFORE_RETRY = 300


@dataclass(frozen=True)
class Sent:
    identity: str
    retry_at: float | None = None
    """Set if sending failed."""


def send_alerts(home: Home, source: Source, settings: Settings, batches: Iterable[Batch]) -> list[str]:
    """Sends whatever has not been sent, and returns why anything could not be."""
    if not settings.alerts:
        return []
    record, problems = home.lake / source.name / "alerts.json", []
    with locked(home, "alerts", source.name):
        before = find_record(record, dict[str, Sent]) or {}
        after = dict(before)
        for topic, identity, title, body in _situations(home, source, settings, batches):
            known = before.get(topic, Sent(""))
            if not title:
                after.pop(topic, None)
            elif known.identity != identity or time.time() > (known.retry_at or float("inf")):
                problem = _notify(settings, title, body)
                after[topic] = Sent(identity, time.time() + SECONDS_BEFORE_RETRY if problem else None)
                problems += [f"The alert was not sent: {problem}"] if problem else []
        if after != before:
            write_json(record, after)
    return problems


def _situations(home: Home, source: Source, settings: Settings, batches: Iterable[Batch]) -> Iterator[tuple[str, ...]]:
    """A topic, what tells one occurrence from the next, a title and a body. All is well where the title is empty."""
    ui = settings.ui_url.rstrip("/")
    for batch in batches:
        state = current_state(home, batch)
        if state in (State.RUNNING, State.NEW, State.UNFINISHED) or not kind_of(source, batch).is_real:
            continue
        has_a_fault = state is State.PUBLISHED and batch.why
        said = "published, with a fault" if has_a_fault else str(state)
        title = (
            f"healthpipe: {source.name} batch {batch.name} is {said}" if state in NEED_A_PERSON or has_a_fault else ""
        )
        # A failure's message can quote a file's name or header, so only a hold's own sentences are sent.
        why = (
            " ".join(batch.why)
            if state is State.HELD
            else "The reason is on the run's page and in `healthpipe status`."
        )
        yield f"batch {batch.name}", digest(said, batch.files), title, f"{why}\n{ui}/runs/{quote(batch.last_run)}"
    late = overdue(home, source.name)
    title = f"healthpipe: {source.name} is overdue" if late else ""
    yield "overdue", digest(late), title, f"{late}\n{ui}/assets/{source.name}/audit/published?view=checks"


def _notify(settings: Settings, title: str, body: str) -> str | None:
    """Neither the log nor the result names an address, which may hold a password."""
    try:
        import apprise
    except ImportError:
        return "install healthpipe's extra `alerts`."
    logging.getLogger("apprise").disabled = True
    sender, problem = apprise.Apprise(), None
    for position, address in enumerate(settings.alerts, 1):
        if not sender.add(os.environ.get(address[4:], "") if address.startswith("env:") else address):
            problem = f"entry {position} of the setting alerts is not an Apprise URL."
    if len(sender) and not sender.notify(body, title, apprise.NotifyType.FAILURE, apprise.NotifyFormat.TEXT):
        problem = "a receiver refused it or could not be reached; it will be tried again."
    return problem
