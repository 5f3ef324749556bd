"""Makes a large EHR export from a small one, by repeating it with fresh ids."""

import csv
import re
from datetime import date
from pathlib import Path

from pipeline.sources.ehr.sample import write_export
from pipeline.sources.ehr.tables import TABLES

AS_OF = date(2026, 8, 1)
REAL_EXPORT = Path(__file__).parents[2] / "shared" / "data" / "synthea" / "export-2026"
_UUID_END = re.compile(rb"(?<=-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{8})[0-9a-f]{4}")


def small_export(given: Path, work: Path) -> Path:
    if not given.is_dir():
        print(f"{given} is absent, so a generated export of like size stands in.")
        write_export(given := work / "generated", 20, 0, AS_OF)
    return given


def clone(export: Path, folder: Path, copies: range) -> int:
    """Returns the number of rows. Each copy's patients get a surname of their own, so that none is a duplicate."""
    folder.mkdir(parents=True)
    rows = 0
    for table in (table for table in TABLES if not table.optional):
        header, _, body = (export / f"{table.name}.csv").read_bytes().partition(b"\n")
        if table.name == "patients":
            for last in {row["LAST"] for row in csv.DictReader((export / "patients.csv").open(encoding="utf-8"))}:
                body = body.replace(f",{last},".encode(), f",{last}\0,".encode())
        pieces = _UUID_END.sub(b"\0", body).split(b"\0")
        with (folder / f"{table.name}.csv").open("wb") as file:
            file.write(header + b"\n")
            file.writelines((b"%04x" % copy).join(pieces) for copy in copies)
        rows += body.count(b"\n") * len(copies)
    return rows
