"""A run that finds everything done already. Dagster has its record, and takes longer to load than all the rest."""

from contextlib import suppress
from pathlib import Path

from pipeline.batches.run import Run
from pipeline.hashing import digest
from pipeline.store.files import write_json
from pipeline.store.home import Home
from pipeline.store.published import read_editions, revision_of
from pipeline.store.records import find_record


def is_unchanged(run: Run) -> bool:
    recorded = find_record(_record(run.runtime.home, run.batch.source, run.batch.name), tuple[str, str])
    # A sink may have lost what it was given, and running again is how people mend that.
    if not recorded or recorded[0] != _state(run) or run.settings.sinks or not run.build.is_all_stored():
        return False
    run.batch.last_run = recorded[1]
    run.notes.append("Nothing has changed since its last run, so Dagster records no new one.")
    return True


def note_that_dagster_has(run: Run) -> None:
    with suppress(OSError):
        if run.publication and not run.error and not run.build.holds():
            write_json(_record(run.runtime.home, run.batch.source, run.batch.name), (_state(run), run.runtime.run_id))


def was_recorded(home: Home, source: str, batch: str) -> bool:
    return _record(home, source, batch).exists()


def _record(home: Home, source: str, batch: str) -> Path:
    """In Dagster's folder, so that it goes when that history does."""
    return home.dagster_folder() / "recorded" / f"{digest(source, batch)}.json"


def _state(run: Run) -> str:
    home, source = run.runtime.home, run.batch.source
    return digest(str(home.root), run.build.fingerprints, run.settings, revision_of(read_editions(home, source)))
