"""The page of a source's quality over time, and the workbooks that it hands out."""

from starlette.responses import Response

from pipeline.console import access
from pipeline.console.downloads import senders_workbook
from pipeline.console.visit import Visit
from pipeline.hashing import digest
from pipeline.report.quality import Quality, Waiting, quality_of, waiting_in
from pipeline.sources import find_source
from pipeline.store.published import read_editions, revision_of

MOST_REMEMBERED = 50
_worked_out: dict[str, Quality] = {}
"""It changes only with what is published, the declaration and the settings, and takes a second or more."""


def page(visit: Visit) -> Response:
    home, account, source = visit.home, visit.account, find_source(visit.home, visit["source"])
    editions = read_editions(home, source.name)
    stored = [(edition.batch, edition.hashes, edition.as_of, edition.withdrawn, edition.pruned) for edition in editions]
    key = digest(str(home.root), source, dict(home.settings()), stored, revision_of(editions), list(account.senders))
    if not (quality := _worked_out.get(key)):
        if len(_worked_out) >= MOST_REMEMBERED:
            _worked_out.clear()
        quality = _worked_out[key] = quality_of(home, source, account.senders)
    having = sorted({sender for section in quality.sections for sender in section.to_correct})
    return visit.page(
        "quality",
        source=source.name,
        quality=quality,
        waiting=Waiting() if account.senders else waiting_in(home, source.name),
        corrects=[sender for sender in having if access.sees_all_feedback(account, sender)],
    )


def feedback(visit: Visit) -> Response:
    return senders_workbook(visit)
