from collections.abc import Sequence

from pipeline.model.facts import FileFacts


def file_notes(file: FileFacts) -> list[str]:
    """What a person should know about how a file was read."""
    notes = list(file.get("notes", ()))
    if unknown := file.get("unknown_columns"):
        columns = [column for column, header in file["headers"].items() if header in unknown]
        notes.append(f"{file['file']} has columns kept in the raw layer only: {listed(file, columns, len(columns))}.")
        if sum(not may_be_named(file, column) for column in columns) > 1:
            notes.append(f"See whether row {file['header_row']} of {file['file']} runs on into a row of data.")
    if absent := file.get("absent_columns"):
        some = ", ".join(absent[:12]) + (f" and {len(absent) - 12} more" if len(absent) > 12 else "")
        notes.append(f"{file['file']} lacks these optional columns, which are left empty: {some}.")
    if file.get("encoding") == "cp1252":
        notes.append(f"{file['file']} is not UTF-8, and was read as Windows-1252.")
    return notes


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
