"""What lies in a home's inbox and is not run."""

from pathlib import Path

from pipeline.batches.arrival.inbox import NotRun, entries_of
from pipeline.errors import suggest
from pipeline.store.disk.home import Home
from pipeline.store.lake.batches import list_batches


def waiting_in_the_inbox(home: Home) -> list[NotRun]:
    known = {batch.path for source in home.stored_sources() for batch in list_batches(home, source)}

    def is_accounted_for(path: Path, depth: int) -> bool:
        inside = entries_of(path)
        is_empty_inbox = path.is_dir() and depth == 0 and not inside
        has_only_batches = bool(inside) and depth < 2 and all(is_accounted_for(each, depth + 1) for each in inside)
        return home.portable(path) in known or is_empty_inbox or has_only_batches

    if not (folders := [path for path in entries_of(home.root / "inbox") if not is_accounted_for(path, 0)]):
        return []
    # Loading the sources takes seconds, which `status` is spared as long as every delivery is a batch.
    from pipeline.batches.arrival.pending import not_run
    from pipeline.sources import load_sources

    loaded, problems = load_sources(home)
    sources, found = {source.name: source for source in loaded}, list[NotRun]()
    for folder in folders:
        if folder.is_dir() and folder.name in sources:
            found += not_run(home, sources[folder.name])
        elif not folder.is_dir():
            found.append(NotRun("", folder.name, "it is in no source's folder; move it into one.", True))
        else:
            unknown = f"there is no source '{folder.name}'; {suggest(folder.name, sources)}"
            found.append(NotRun(folder.name, "", problems.get(folder.name, unknown), True))
    return found
