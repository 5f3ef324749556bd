"""A source's quality over time: one page for a manager, in the console or as a file."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from markupsafe import Markup

from pipeline.assessment import Assessment
from pipeline.assessment.findings import assess
from pipeline.assessment.statuses import assessments_of
from pipeline.model.declaration.source import Source
from pipeline.report.headlines import headlines_of
from pipeline.report.open_rows import open_rows_of
from pipeline.report.quality.charts import STATUS_COLOURS
from pipeline.report.quality.indicators import indicators_of
from pipeline.report.quality.needs import (
    Need,
    most_urgent_first,
    needs_in_batches,
    needs_in_latest_batch,
    needs_in_section,
)
from pipeline.report.quality.sections import Section, sections_of
from pipeline.report.templating import render
from pipeline.store.disk.files import now, write_text
from pipeline.store.disk.home import Home
from pipeline.store.lake.freshness import overdue
from pipeline.store.lake.hidden_names import hiding_in_pages
from pipeline.store.lake.published import read_published


@dataclass
class Quality:
    """What follows from the stored tables alone. With `senders`, it is of their part."""

    home: Home
    source: Source
    senders: Sequence[str] = ()

    def __post_init__(self) -> None:
        published = read_published(self.home, self.source.name)
        self.as_of = max((edition.as_of for edition in published), default="")
        self.sections: list[Section] = []
        self.to_correct: dict[str, str] = {}
        """By sender that has open findings, its name. Neither is masked."""
        self._needs: list[Need] = []
        with open_rows_of(self.home, self.source, self.senders) as open_rows:
            if not open_rows:
                return
            self.sections = list(sections_of(open_rows, published))
            for each in open_rows.having_findings:
                self.to_correct[each["sender"] or ""] = open_rows.label_of_sender(each["table_name"], each["sender"])
            if not self.senders:
                self._needs += needs_in_latest_batch(assess(self.home, open_rows.view.source, open_rows.view.batch))
        for section in self.sections:
            self._needs += needs_in_section(self.source.name, section, is_a_sender=bool(self.senders))

    def needs(self, batches: Sequence[Assessment]) -> list[Need]:
        """Lists what needs a person.

        Problems of whole batches are about every sender, so a limited account gets none.
        """
        if self.senders:
            return most_urgent_first(self._needs)
        name = self.source.name
        late = [Need("overdue", name, sentence)] if (sentence := overdue(self.home, name)) else []
        return most_urgent_first([*self._needs, *needs_in_batches(name, batches), *late])

    @cached_property
    def in_the_console(self) -> Markup:
        """Drawn once, since a grid may have thousands of cells."""
        return self.drawn(has_links=True)

    def drawn(self, *, has_links: bool) -> Markup:
        with open_rows_of(self.home, self.source, self.senders) as open_rows:
            if not open_rows:
                return Markup()
            is_whole = len(open_rows.stacks) == 1 and not self.senders
            headlines = list(headlines_of([open_rows.view], in_all=True)) if is_whole else []
            indicators = indicators_of(open_rows.view, self.senders)
        shown: dict[str, object] = {"headlines": headlines, "indicators": indicators, "has_links": has_links}
        shown["STATUS_COLOURS"] = STATUS_COLOURS
        return Markup(render("quality_figures.html", source=self.source.name, sections=self.sections, **shown))


def write_quality_page(home: Home, source: Source, path: Path | None = None) -> Path:
    path = path or home.root / "reports" / source.name / "quality.html"
    quality, written = Quality(home, source), now()[:16].replace("T", " ")
    needs = [need._replace(address="") for need in quality.needs(assessments_of(home, source.name))]
    figures = quality.drawn(has_links=False)
    page = render("quality.html", source=source.name, quality=quality, figures=figures, needs=needs, written=written)
    write_text(path, hiding_in_pages(home, source.name, None)(page))
    return path
