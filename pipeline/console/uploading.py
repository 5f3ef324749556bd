"""Getting a file in: the form, the template's guide, a new programme, and the upload itself."""

import re
import shutil
from pathlib import Path

from starlette.datastructures import UploadFile
from starlette.responses import RedirectResponse, Response

from pipeline.assessment.actions import batch_address
from pipeline.batches.kinds import kind_of
from pipeline.console.access import DECIDE_FOR_ALL
from pipeline.console.deciding import changes_in_words
from pipeline.console.visit import Visit
from pipeline.engine.reading.folders import DELIVERABLE
from pipeline.errors import UsageError
from pipeline.model.declaration.source import Source
from pipeline.model.settings.resolving import configure
from pipeline.report.template import guide_to
from pipeline.running.deliveries import run_delivery
from pipeline.sources import find_source, load_sources
from pipeline.store.deciding.decisions import hashes_of
from pipeline.store.disk.files import replacing
from pipeline.store.exchanges.uploads import new_upload_folder, uploader_file, uploader_of
from pipeline.store.lake.batches import State, list_batches
from pipeline.store.lake.steps import sha256_of


def form(visit: Visit) -> Response:
    sources = [source for source in load_sources(visit.home)[0] if visit.account.sees(source.name)]
    lists = [source for source in sources if kind_of(source).answers_its_uploader]
    variants = {source.name: source.variants.names(visit.home.root) for source in sources if source.variants}
    return visit.page(
        "upload",
        targets=[
            (source.name, variant)
            for source in sorted(sources, key=lambda source: source not in lists)
            for variant in variants.get(source.name, [""])
        ],
        with_templates=[source.name for source in sources if source in lists or len(source.tables) == 1],
        variants={s.name: (s.variants.setting, variants[s.name]) for s in sources if s.variants and s.variants.add},
        may_add=DECIDE_FOR_ALL.is_met_by(visit.account),
    )


def chosen_variant(visit: Visit) -> Source:
    source = find_source(visit.home, visit["source"])
    return configure(source, visit.home.root, visit.home.settings(), _overrides(source, visit["variant"]))[0]


def guide(visit: Visit) -> Response:
    columns = guide_to(chosen_variant(visit).tables[0])
    return visit.page("template", source=visit["source"], variant=visit["variant"], columns=columns)


def add_variant(visit: Visit) -> Response:
    source, file, name = find_source(visit.home, visit["source"]), visit.form.get("schema"), visit["name"].strip()
    if not (source.variants and source.variants.add and isinstance(file, UploadFile)):
        raise UsageError("Choose the programme's schema, a JSON file.")
    source.variants.add(visit.home.create().root, name, file.file.read())
    return RedirectResponse(f"/template/{source.name}?variant={name}", 303)


def upload(visit: Visit) -> Response:
    name, _, variant = visit["target"].partition(": ")
    source = find_source(visit.home, name)
    given = [file for file in visit.form.getlist("files") if isinstance(file, UploadFile) and file.filename]
    files = {_plain_name(str(file.filename)): file for file in given}
    is_one_file = kind_of(source).is_known_by_content
    if not files or (is_one_file and len(given) > 1):
        raise UsageError("Choose one file." if is_one_file else "Choose the delivery's files.")
    if len(files) < len(given):
        raise UsageError("Two of those files have the same name. Rename one, and choose them again.")
    folder = new_upload_folder(visit.home.create(), source.name, visit.account.name)
    try:
        for file_name, file in files.items():
            with replacing(folder / file_name) as draft, draft.open("wb") as copy:
                shutil.copyfileobj(file.file, copy)
        path, overrides = folder / file_name if is_one_file else folder, _overrides(source, variant)
        account = visit.account
        if is_one_file:
            _refuse_anothers_file(visit, source, path, source.scope(overrides))
        outcome = run_delivery(
            visit.home, name, path, overrides=overrides, who=account.name, senders=account.senders, say=visit.say
        )
    finally:
        if not any((visit.home.root / batch.path).is_relative_to(folder) for batch in list_batches(visit.home, name)):
            shutil.rmtree(folder, ignore_errors=True)
            uploader_file(folder).unlink()
    here = batch_address(name, outcome["batch"])
    if not outcome["workbooks"]:
        return RedirectResponse(here, 303)
    # A sender knows its own rows, and not the tables that are derived from them. Its workbook numbers them anew.
    changes = changes_in_words(visit, [change for change in outcome["changes"] if change["rows"]], numbered=False)
    return visit.page("returned", outcome=outcome, changes=changes, here=here)


def _refuse_anothers_file(visit: Visit, source: Source, path: Path, scope: str) -> None:
    """Run again, its batch would pass to this account, and whoever sent it first would lose their flagged rows."""
    content = sha256_of(path)
    for batch in list_batches(visit.home, source.name):
        is_the_same = batch.scope == scope and content in hashes_of(batch.files).values()
        is_anothers = uploader_of(visit.home, batch) not in (None, visit.account.name)
        if is_the_same and is_anothers and batch.state in (State.PUBLISHED, State.HELD):
            raise UsageError(
                f"Somebody else has already uploaded this very file, and it is {batch.state} as batch {batch.name}. "
                "Nothing was added."
            )


def _overrides(source: Source, variant: str) -> dict[str, str]:
    return {source.variants.setting: variant} if source.variants else {}


def _plain_name(given: str) -> str:
    name = Path(re.sub(r"[^\w ()+,.'&-]|\.{2,}", "_", re.split(r"[/\\]", given)[-1]).lstrip(". "))
    if name.suffix.lower() not in DELIVERABLE:
        raise UsageError(f"Upload a workbook or a table: {', '.join(DELIVERABLE)}.")
    return name.stem.encode()[:120].decode(errors="ignore") + name.suffix
