"""A source's quality over time: one page for a manager, in the console or as a file."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from markupsafe import Markup

from pipeline.assessment import Assessment
from pipeline.assessment.statuses import assessments_of
from pipeline.batches.view import viewing
from pipeline.model.source import Source
from pipeline.report.headlines import HeadlineReport, headlines_of
from pipeline.report.quality.indicators import IndicatorTables, indicators_of
from pipeline.report.quality.sections import Section, sections_of
from pipeline.report.templating import render
from pipeline.store.batches import require_batch
from pipeline.store.files import now, write_text
from pipeline.store.freshness import overdue
from pipeline.store.hidden_names import hiding_in_pages
from pipeline.store.home import Home
from pipeline.store.published import read_published, shown


@dataclass(frozen=True)
class Quality:
    """What follows from the published tables alone."""

    as_of: str = ""
    sections: Sequence[Section] = ()
    headlines: Sequence[HeadlineReport] = ()
    indicators: IndicatorTables | None = None

    @cached_property
    def drawn(self) -> Markup:
        """Once, since a grid may have thousands of cells."""
        return Markup(render("quality_figures.html", quality=self))


@dataclass(frozen=True)
class Waiting:
    """What waits for a person, and is about every sender."""

    batches: Sequence[Assessment] = ()
    overdue: str | None = None
    open_reviews: int = 0


def quality_of(home: Home, source: Source, senders: Sequence[str] = ()) -> Quality:
    """With `senders`, their part alone."""
    published = read_published(home, source.name)
    if not (seen := shown(published)):
        return Quality()
    with viewing(home, source, seen[-1].as_batch(require_batch(home, source.name, seen[-1].batch))) as view:
        is_one_scope = len({edition.scope for edition in seen}) == 1
        return Quality(
            max(edition.as_of for edition in published),
            list(sections_of(view, published, senders)),
            list(headlines_of([view], in_all=True)) if is_one_scope and not senders else [],
            indicators_of(view, senders),
        )


def waiting_in(home: Home, source: str) -> Waiting:
    batches = assessments_of(home, source)
    blocked = [each for each in reversed(batches) if each.needs_a_person]
    return Waiting(blocked, overdue(home, source), sum(each.open_reviews for each in batches))


def write_quality_page(home: Home, source: Source, path: Path | None = None) -> Path:
    path = path or home.root / "reports" / source.name / "quality.html"
    quality, waiting = quality_of(home, source), waiting_in(home, source.name)
    written = now()[:16].replace("T", " ")
    page = render("quality.html", source=source.name, quality=quality, waiting=waiting, written=written)
    write_text(path, hiding_in_pages(home, source.name, None)(page))
    return path
