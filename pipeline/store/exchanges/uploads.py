"""Where the console keeps what it received, and who sent it."""

import os
from pathlib import Path

from pipeline.store.disk.files import now, write_json
from pipeline.store.disk.home import Home
from pipeline.store.disk.records import find_record
from pipeline.store.lake.batches import Batch


def new_upload_folder(home: Home, source: str, uploader: str) -> Path:
    stamp = now()[:19].replace(":", "").replace("T", "-")
    folder = home.root / "uploads" / source / f"upload-{stamp}-{os.urandom(2).hex()}"
    write_json(uploader_file(folder), uploader)
    return folder


def uploader_file(folder: Path) -> Path:
    return folder.with_name(f".{folder.name}.json")


def uploader_of(home: Home, batch: Batch) -> str | None:
    parts = Path(batch.path).parts
    return find_record(uploader_file(home.root.joinpath(*parts[:3])), str) if parts[:1] == ("uploads",) else None
