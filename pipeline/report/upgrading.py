"""An earlier release masked less, so what it wrote for people is written again."""

from contextlib import suppress

from pipeline.errors import HealthpipeError
from pipeline.messages import counted
from pipeline.model.facts.progress import Say
from pipeline.report import REPORT, write_reports
from pipeline.sources import find_source
from pipeline.store.disk.files import write_text
from pipeline.store.disk.home import OUTDATED, Home
from pipeline.store.disk.locks import locked
from pipeline.store.lake.batches import list_batches
from pipeline.store.lake.hidden_names import hiding


def rewrite_reports(home: Home, say: Say = lambda message: None) -> str | None:
    """Returns what to tell the person, unless there was nothing to do."""
    if not (mark := home.root / "reports" / OUTDATED).exists():
        return None
    lost = 0
    with locked(home, "reports"):
        for batch in (
            batch for source in home.stored_sources() if mark.exists() for batch in list_batches(home, source)
        ):
            if not (folder := home.reports(batch.source, batch.name)).is_dir():
                continue
            say(f"{batch.source} batch {batch.name}")
            for old in (folder / REPORT, folder / "ledger.json"):
                old.unlink(missing_ok=True)
            hide = hiding(home, batch.source, batch)
            for log in folder.glob("logs/*.log"):
                write_text(log, hide(log.read_text("utf-8", "replace").rstrip("\n")))
            with suppress(HealthpipeError):
                write_reports(home, find_source(home, batch.source), [batch.name])
            lost += not (folder / REPORT).exists()
        mark.unlink(missing_ok=True)
    said = "This home was upgraded, and its reports are written again, since this release masks more."
    if lost:
        said += f" {counted(lost, 'report')} could not be, for lack of tables or a declaration, and no longer exist."
    if (dagster := home.dagster / "history").is_dir():
        said += f" Dagster's earlier events may name people. To clear them, stop `healthpipe ui` and delete {dagster}."
    return said
