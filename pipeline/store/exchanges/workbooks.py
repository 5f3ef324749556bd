"""What each workbook of flagged rows showed, under its stamp. That is how its edits are told when it comes back."""

import hashlib
import json
import re
from dataclasses import dataclass
from pathlib import Path

from pipeline.hashing import digest
from pipeline.store.disk.files import write_json
from pipeline.store.disk.home import Home
from pipeline.store.disk.records import find_record


@dataclass(frozen=True)
class ShownRow:
    table: str
    row: int
    sender: str | None
    delivered: dict[str, str]
    """The filled cells by raw column, with `_file`, `_sheet` and `_line`."""
    amended: dict[str, str]
    """The cells that showed something else: a correction, or a piece of a malformed line."""

    def shown(self, column: str) -> str:
        return self.amended.get(column, self.delivered.get(column, ""))


@dataclass(frozen=True)
class Issued:
    source: str
    batch: str
    scope: str
    as_of: str
    arrived: str
    files: dict[str, str]
    headers: dict[str, dict[str, str]]
    """By table and raw column."""
    rows: list[ShownRow]


@dataclass(frozen=True)
class Receipt:
    """What became of a workbook in the inbox."""

    sentence: str
    needs_a_person: bool


def reference(stamp: str, index: int) -> str:
    """What a row of the workbook says of itself."""
    return f"r{index + 1}-{stamp[:8]}"


def issue(home: Home, workbook: Issued) -> str:
    """Returns the stamp. Writing the same workbook again stores nothing new."""
    stamp = f"w{hashlib.sha256(json.dumps(workbook, default=vars).encode()).hexdigest()[:31]}"
    if not (path := _folder(home, workbook.source) / f"{stamp}.json").exists():
        write_json(path, workbook)
    return stamp


def find_issued(home: Home, source: str, stamp: str) -> Issued | None:
    return find_record(_folder(home, source) / f"{stamp}.json", Issued) if re.fullmatch(r"w[0-9a-f]+", stamp) else None


def all_issued(home: Home, source: str) -> dict[str, Issued]:
    paths = sorted(_folder(home, source).glob("w*.json"))
    return {path.stem: issued for path in paths if (issued := find_record(path, Issued))}


def reissue(home: Home, stamp: str, workbook: Issued) -> None:
    """Changes the record of what a workbook showed. Only an erasure may do that."""
    write_json(_folder(home, workbook.source) / f"{stamp}.json", workbook)


def receipt_file(home: Home, source: str, path: Path, signature: str) -> Path:
    return _folder(home, source) / "inbox" / f"{digest(home.portable(path), signature)}.json"


def _folder(home: Home, source: str) -> Path:
    return home.lake / source / "workbooks"
