"""What a person should know about how a table was read."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from pipeline.messages import text
from pipeline.model.declaration.feedback import GUIDE_SHEET
from pipeline.model.facts.files import FileFacts, PartFacts, parts_of
from pipeline.model.facts.places import part_name
from pipeline.model.facts.problems import Problem, note

GROUPS_NAMED = 5


def file_notes(table: str, file: FileFacts) -> Iterator[Problem]:
    parts = parts_of(file)

    def named(part: PartFacts) -> str:
        return part_name(part["file"], part["sheet"] if len(parts) > 1 else None)

    yield from (note("note", table, words=words) for words in file.get("notes", ()))
    if unknown := file.get("unknown_columns"):
        columns = [column for column, header in file["headers"].items() if header in unknown]
        files = len({part["file"] for part in parts}) or 1
        yield note("unknown_columns", table, file=file["file"], files=files, columns=listed(file, columns))
        if sum(not may_be_named(file, column) for column in columns) > 1 and len(parts) == 1:
            yield note("fused_header", table, file=file["file"], row=file["header_row"])
    lacking = defaultdict(list)
    for part in parts:
        if absent := part.get("absent_columns"):
            lacking[tuple(absent)].append(named(part))
    for absent_together, names in list(lacking.items())[:GROUPS_NAMED]:
        yield note("absent_columns", table, parts=names, columns=list(absent_together))
    for encoding in sorted({name for part in parts if (name := part.get("encoding")) and not name.startswith("utf")}):
        files_in_it = [part["file"] for part in parts if part.get("encoding") == encoding]
        yield note("encoding", table, files=files_in_it, encoding=encoding.replace("cp125", "Windows-125"))
    if titled := [{"rows": part["title_rows"], "name": named(part)} for part in parts if part.get("title_rows")]:
        yield note("titles", table, parts=titled)


def unread_sheets(files: Sequence[FileFacts]) -> Iterator[Problem]:
    """Names the sheets that no table read. It is given all tables, since one's other sheet may be another's own."""
    read = {(part["file"], part["sheet"]) for file in files for part in parts_of(file)}
    others = {(p["file"], p["sheet"]): p["rows_read"] for file in files for p in file.get("other_sheets", ())}
    read |= {at for at in others if at[1] == GUIDE_SHEET}  # healthpipe wrote that itself.
    if sheets := [{"name": part_name(*at), "rows": rows} for at, rows in others.items() if at not in read]:
        yield note("unread_sheets", sheets=sheets)


def may_be_named(file: FileFacts, column: str) -> bool:
    """A header that the source does not know could be a row of data, as when a line end is lost."""
    header = file["headers"].get(column, "")
    return header not in file.get("unknown_columns", ()) or header in file.get("labels", ())


def listed(file: FileFacts, columns: Sequence[str]) -> str:
    named = [file["headers"][column] or column for column in columns if may_be_named(file, column)]
    if others := [at for at, c in enumerate(file["headers"], 1) if c in columns and not may_be_named(file, c)]:
        named.append(text("item", "unnamed_columns", figures={"count": len(others), "first": others[0]}))
    return ", ".join(named)
