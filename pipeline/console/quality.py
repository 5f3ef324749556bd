"""The first page, and the page of each source's quality over time. Both lead with what needs a person."""

from collections.abc import Iterator, Sequence
from datetime import date

from starlette.responses import Response

from pipeline.assessment import Assessment
from pipeline.assessment.statuses import assessments_of
from pipeline.console import access
from pipeline.console.visit import Visit
from pipeline.errors import HealthpipeError
from pipeline.hashing import digest
from pipeline.report.quality import Quality
from pipeline.report.quality.needs import Need, most_urgent_first, needs_in_batches
from pipeline.sources import find_source
from pipeline.store.exchanges.fetches import fetch_problems
from pipeline.store.lake.batches import State
from pipeline.store.lake.published import read_editions, revision_of
from pipeline.upkeep.staleness import outdated_sources, unfed_sinks
from pipeline.upkeep.waiting import waiting_in_the_inbox

MOST_REMEMBERED = 50
_worked_out: dict[str, Quality] = {}
"""It changes only with what is stored, the declaration and the settings, and takes a second or more."""


def overview(visit: Visit) -> Response:
    names, needs, sources = visit.sources(), list[Need](), list[dict[str, object]]()
    for name in names:
        batches = assessments_of(visit.home, name)
        line: dict[str, object] = {"name": name, "latest": batches[-1] if batches else None}
        try:
            quality = _quality(visit, name, batches)
        except HealthpipeError:  # One broken declaration must not hide the other sources.
            needs.append(Need("ignored", name, "Its figures cannot be worked out.", f"/source/{name}"))
            needs += [] if visit.account.senders else needs_in_batches(name, batches)
            sources.append(line | {"as_of": "", "rows": 0, "flagged": 0, "corrects": {}})
            continue
        needs += quality.needs(batches)
        line |= {count: sum(getattr(section, count) for section in quality.sections) for count in ("rows", "flagged")}
        line |= {"as_of": quality.as_of, "corrects": _workbooks(visit, quality)}
        line["days_old"] = quality.as_of and (date.today() - date.fromisoformat(quality.as_of)).days
        sources.append(line)
    is_masked = not access.DECIDE_FOR_ALL.is_met_by(visit.account)
    if not visit.account.senders:  # Reasons and file names are about every sender.
        needs += _outside_the_batches(visit, names, is_masked=is_masked)
    return visit.page("overview", needs=_reachable(visit, needs), sources=sources, is_masked=is_masked)


def page(visit: Visit) -> Response:
    name = find_source(visit.home, visit["source"]).name
    quality = _quality(visit, name, batches := assessments_of(visit.home, name))
    return visit.page(
        "quality",
        source=name,
        quality=quality,
        figures=quality.in_the_console,
        needs=_reachable(visit, quality.needs(batches)),
        corrects=_workbooks(visit, quality),
        is_masked=not access.DECIDE_FOR_ALL.is_met_by(visit.account),
    )


def _quality(visit: Visit, name: str, batches: Sequence[Assessment]) -> Quality:
    home, senders, source = visit.home, list(visit.account.senders), find_source(visit.home, name)
    editions = read_editions(home, name)
    stored = [(edition.batch, edition.hashes, edition.as_of, edition.withdrawn, edition.pruned) for edition in editions]
    held = [each.batch.steps for each in batches if each.state is State.HELD]
    key = digest(str(home.root), source, dict(home.settings()), stored, revision_of(editions), held, senders)
    if not (quality := _worked_out.get(key)):
        if len(_worked_out) >= MOST_REMEMBERED:
            _worked_out.clear()
        quality = _worked_out[key] = Quality(home, source, senders)
    return quality


def _workbooks(visit: Visit, quality: Quality) -> dict[str, str]:
    return {s: name for s, name in quality.to_correct.items() if access.sees_all_feedback(visit.account, s)}


def _outside_the_batches(visit: Visit, sources: Sequence[str], *, is_masked: bool) -> Iterator[Need]:
    for each in waiting_in_the_inbox(visit.home):
        if each.is_ignored and visit.account.sees(each.source):
            yield Need("ignored", "", each.masked(()) if is_masked else each.sentence)
    yield from (
        Need("ignored", "", said) for name, said in fetch_problems(visit.home).items() if visit.account.sees(name)
    )
    yield from (Need("stale", "", each.sentence) for each in outdated_sources(visit.home, sources) if not each.error)
    yield from (Need("stale", "", sentence) for sentence in unfed_sinks(visit.home, sources))


def _reachable(visit: Visit, needs: Sequence[Need]) -> list[Need]:
    """Sorts the needs, and removes the links to pages that the account may not open."""
    needed = {"/reviews": access.DECIDE_FOR_ALL, "/upload": access.DELIVER}
    return [
        need if needed.get(need.address, access.VIEW).is_met_by(visit.account) else need._replace(address="")
        for need in most_urgent_first(needs)
    ]
