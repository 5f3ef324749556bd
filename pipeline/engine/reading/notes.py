"""What a person should know about how a table was read."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from pipeline.model.facts import FileFacts, PartFacts, parts_of
from pipeline.model.feedback import GUIDE_SHEET
from pipeline.model.places import part_name, some


def file_notes(file: FileFacts) -> list[str]:
    notes, parts = list(file.get("notes", ())), parts_of(file)

    def named(part: PartFacts) -> str:
        return part_name(part["file"], part["sheet"] if len(parts) > 1 else None)

    if unknown := file.get("unknown_columns"):
        columns = [column for column, header in file["headers"].items() if header in unknown]
        has = "have" if len({part["file"] for part in parts}) > 1 else "has"
        notes.append(f"{file['file']} {has} columns kept in the raw layer only: {listed(file, columns, len(columns))}.")
        if sum(not may_be_named(file, column) for column in columns) > 1 and len(parts) == 1:
            notes.append(f"See whether row {file['header_row']} of {file['file']} runs on into a row of data.")
    lacking = defaultdict(list)
    for part in (part for part in parts if part.get("absent_columns")):
        lacking[tuple(part["absent_columns"])].append(named(part))
    for absent, names in list(lacking.items())[:5]:
        few = ", ".join(absent[:12]) + (f" and {len(absent) - 12} more" if len(absent) > 12 else "")
        lack = "lack" if len(names) > 1 else "lacks"
        notes.append(f"{some(names, '; ')} {lack} these optional columns: {few}.")
    if names := [part["file"] for part in parts if part.get("encoding") == "cp1252"]:
        was = "is not UTF-8, and was" if len(names) == 1 else "are not UTF-8, and were"
        notes.append(f"{some(names)} {was} read as Windows-1252.")
    if titled := [f"{part['title_rows']} in {named(part)}" for part in parts if part.get("title_rows")]:
        notes.append(f"Title rows above the header were skipped: {some(titled, '; ')}.")
    return notes


def unread_sheets(files: Sequence[FileFacts]) -> Iterator[str]:
    """Given all of a batch's tables, since one table's other sheet may be another's own."""
    read = {(part["file"], part["sheet"]) for file in files for part in parts_of(file)}
    others = {(p["file"], p["sheet"]): p["rows_read"] for file in files for p in file.get("other_sheets", ())}
    read |= {at for at in others if at[1] == GUIDE_SHEET}  # healthpipe wrote that itself.
    counts = [f"{part_name(*at)} ({n:,} {'row' if n == 1 else 'rows'})" for at, n in others.items() if at not in read]
    if counts:
        yield f"Sheets that no table reads, with the rows below their first: {some(counts, '; ')}."


def may_be_named(file: FileFacts, column: str) -> bool:
    """A header that the source does not know could be a row of data, as when a line end is lost."""
    header = file["headers"].get(column, "")
    return header not in file.get("unknown_columns", ()) or header in file.get("labels", ())


def listed(file: FileFacts, columns: Sequence[str], most: int = 12) -> str:
    named = [file["headers"][column] or column for column in columns if may_be_named(file, column)]
    parts = [", ".join(named[:most]) + " and more" * (len(named) > most)] if named else []
    if others := [at for at, c in enumerate(file["headers"], 1) if c in columns and not may_be_named(file, c)]:
        parts.append(f"{len(others):,} whose header could be data, from column {others[0]}")
    return ", and ".join(parts)
