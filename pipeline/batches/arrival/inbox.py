"""What lies in a source's inbox."""

import time
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from pipeline.engine.reading.folders import DELIVERABLE, is_litter, paths_in, stem
from pipeline.model.privacy.plain_names import is_plain

STILL_COPYING = (".part", ".partial", ".filepart", ".crdownload", ".tmp")
ARCHIVES = (".7z", ".rar", ".tar", ".tgz")


@dataclass(frozen=True)
class NotRun:
    """Describes something in the inbox that is no batch yet."""

    source: str
    name: str
    """This is the file's or folder's path inside the source's inbox."""
    reason: str
    is_ignored: bool
    """It will never be run as it is."""

    @property
    def sentence(self) -> str:
        return f"{Path('inbox', self.source, self.name)} is not run: {self.reason}"

    def masked(self, known: Collection[str]) -> str:
        """Nothing of it has been read, so only its words can tell that its name is nobody's."""
        if is_plain(self.name, known) and "being copied" not in self.reason:
            return self.sentence
        reason = "a file is still being copied." if "being copied" in self.reason else self.reason
        return f"Something in {Path('inbox', self.source)}, which `healthpipe status` names, is not run: {reason}"


def entries_of(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not is_litter(path)) if folder.is_dir() else []


def deliveries_in(inbox: Path) -> dict[str, Path]:
    """Returns the deliveries by batch name. Of two that differ only in extension, the second keeps its extension."""
    found: dict[str, Path] = {}
    for path in entries_of(inbox):
        if path.is_dir() or path.suffix.lower() in DELIVERABLE:
            found[path.name if stem(path) in found else stem(path)] = path
    return found


def unready(path: Path, seconds: float) -> tuple[str, bool] | None:
    """Says why a delivery cannot be run now, and whether that is for good."""
    try:
        files = paths_in(path)
        # Copying can preserve a file's modification time, but not its change time.
        touched = max(max(stat.st_mtime, stat.st_ctime) for stat in (p.stat() for p in (path, *files)))
    except OSError as error:
        return f"it cannot be read ({error.strerror}).", path.is_symlink() or not isinstance(error, FileNotFoundError)
    if copying := [file.name for file in files if file.suffix.lower() in STILL_COPYING]:
        return f"{copying[0]} is still being copied.", False
    if abs(time.time() - touched) < seconds:
        return f"it changed less than {seconds:g} seconds ago (settle_seconds).", False
    if not files:
        return "the folder is empty.", False
    if not path.is_dir() and path.suffix.lower() not in DELIVERABLE:
        is_archive = path.suffix.lower() in ARCHIVES
        return (
            "it is an archive other than a zip; unpack it into a folder."
            if is_archive
            else f"only {', '.join(DELIVERABLE)} are read.",
            True,
        )
    return None
