"""Reads a code list: a FHIR ValueSet with its expansion, or a CSV file as OpenCodelists and VSAC give it."""

import csv
import json
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from pipeline.errors import UsageError
from pipeline.model.names import loose

_FILE = re.compile(r"(?i)(?P<path>.*\.(csv|tsv|txt|json|xlsx?))(#(?P<which>.+))?")
_CODE_HEADERS = ("code", "conceptcode", "conceptid", "snomedcode", "icd10code", "icdcode", "ctv3id", "dmdid", "id")
_ROUNDED = re.compile(r"\d[.,]\d+E\+?\d+", re.IGNORECASE)
MOST_BYTES = 2**26
MOST_TITLE_ROWS = 30


def names_a_file(value: object) -> bool:
    return isinstance(value, Path) or (isinstance(value, str) and bool(_FILE.fullmatch(value)))


def codes_in(folder: Path, given: object, setting: str) -> list[str]:
    """Reads the codes in the file `given`. After a #, it names one ValueSet of a Bundle, by its OID or its title."""
    named = _FILE.fullmatch(str(given))
    path = folder / Path(named["path"] if named else str(given)).expanduser()
    try:
        stat = path.stat()
        if stat.st_size > MOST_BYTES:
            raise ValueError(f"it is over {MOST_BYTES:,} bytes, which is the limit")
        return list(_codes(path, (named and named["which"]) or "", (stat.st_mtime_ns, stat.st_size)))
    except OSError as error:
        reason = f"{error.strerror}; a path starts from the home"
    except (UnicodeError, csv.Error):
        reason = "it is not text in UTF-8; save it as CSV UTF-8"
    except (LookupError, TypeError, AttributeError, json.JSONDecodeError, RecursionError):
        reason = "it is no FHIR ValueSet in JSON"
    except ValueError as error:
        reason = str(error)
    raise UsageError(f"Setting '{setting}' names {path}, which is no code list: {reason}.")


@lru_cache(32)
def _codes(path: Path, which: str, stamp: object) -> tuple[str, ...]:
    if path.suffix.lower() in (".xls", ".xlsx"):
        raise ValueError("it is a workbook; save its sheet of codes as CSV")
    is_json = path.suffix.lower() == ".json"
    found = _of_value_set(json.loads(path.read_bytes()), which) if is_json else _of_table(path)
    if not (codes := tuple(dict.fromkeys(found))):
        raise ValueError("it has no code")
    return codes


def _of_table(path: Path) -> Iterator[str]:
    lines = path.read_text(encoding="utf-8-sig", errors="replace").splitlines(keepends=True)
    for header in _CODE_HEADERS:
        for separator in ",;\t|":
            rows = enumerate(csv.reader(lines, delimiter=separator), 1)
            for number, row in rows:
                if header in (cells := [loose(cell) for cell in row]):
                    return _column(rows, cells.index(header))
                if number > MOST_TITLE_ROWS:
                    break
    raise ValueError("no column has the header 'code'")


def _column(rows: Iterator[tuple[int, list[str]]], at: int) -> Iterator[str]:
    for number, row in rows:
        if code := "".join(row[at : at + 1]).strip():
            if _ROUNDED.fullmatch(code):
                raise ValueError(f"a spreadsheet has rounded the code on row {number}; download the list again")
            yield code


def _of_value_set(resource: Mapping[str, Any], which: str) -> list[str]:
    resources = [entry["resource"] for entry in resource["entry"]] if "entry" in resource else [resource]
    sets = [each for each in resources if each["resourceType"] == "ValueSet"]
    names = [
        [each.get(key) or "" for key in ("title", "name", "id")] + each.get("url", "").split("/")[-1:] for each in sets
    ]
    chosen = [each for each, own in zip(sets, names, strict=True) if not which or loose(which) in map(loose, own)]
    if not sets:
        raise ValueError("it has no ValueSet")
    if len(chosen) != 1:
        raise ValueError(f"{len(chosen)} of its {len(sets)} ValueSets fit; add # and one's OID or title to the path")
    if not (expansion := chosen[0].get("expansion")):
        raise ValueError("the ValueSet has no expansion; ask the terminology server for $expand")
    entries = list(_entries(expansion))
    if expansion.get("offset") or len(entries) < expansion.get("total", 0):
        raise ValueError(f"its expansion is one page, with {len(entries):,} codes; ask for the whole of it")
    return [str(entry["code"]) for entry in entries if not entry.get("abstract")]


def _entries(parent: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    for entry in parent.get("contains", ()):
        yield from [entry] if "code" in entry else []
        yield from _entries(entry)
