"""What reading notes about a table's files. It is stored, so a key that is added must be optional."""

from collections.abc import Mapping
from typing import Literal, NotRequired

from typing_extensions import TypedDict  # Pydantic needs this one before Python 3.12.

from pipeline.errors import Remedy


class FileRef(TypedDict):
    name: str
    sha256: str
    files: NotRequired[dict[str, str]]
    """Where the table has several files, each has its own hash here."""


def hashes_by_file(delivered: FileRef) -> dict[str, str]:
    return delivered.get("files") or {delivered["name"]: delivered["sha256"]}


def contents_in(files: Mapping[str, FileRef]) -> set[str]:
    """The hashes of all the files of these tables."""
    return {sha256 for file in files.values() for sha256 in hashes_by_file(file).values()}


class Part(TypedDict):
    """A part is a file, or one sheet of it."""

    file: str
    sheet: str | None


class PartFacts(Part):
    rows_read: int
    header_row: int
    separator: NotRequired[str | None]
    encoding: NotRequired[str | None]
    is_workbook: NotRequired[bool]
    is_wide: NotRequired[bool]
    """Its columns became rows."""
    title_rows: NotRequired[int]
    absent_columns: NotRequired[list[str]]
    lacks: NotRequired[list[str]]
    """The part lacks these declared raw columns, whether or not that is reported."""
    only_deletions: NotRequired[bool]
    """It has just the columns that a deletion needs."""
    is_inner: NotRequired[bool]
    """It is no sheet, and only tells apart the rows that one line or entry of its file gives."""
    problem: NotRequired[str]
    """This says why the part could not be read. None of its rows was."""
    remedy: NotRequired[Remedy]


Oddity = Literal[
    "total",
    "footer",
    "header",
    "subheader",
    "no_figures",
    "likely_total",
    "struck",
    "possible_total",
    "hidden",
    "published",
]
KEPT_ODDITIES = ("possible_total", "hidden")
"""A row with one of these oddities is kept, with a warning."""


class FileFacts(TypedDict):
    """Describes all of a table's parts together. Where they differ, it describes the first."""

    file: str | None
    rows_read: int
    header_row: int
    headers: dict[str, str]
    """Each raw column has its header here, as the file spells it."""
    encoding: NotRequired[str | None]
    separator: NotRequired[str | None]
    sheet: NotRequired[str]
    fields: NotRequired[int]
    row_bytes: NotRequired[int]
    padded_columns: NotRequired[list[str]]
    decomposed_columns: NotRequired[list[str]]
    unknown_columns: NotRequired[list[str]]
    labels: NotRequired[list[str]]
    """The headers of these unknown columns cannot be a row of data, and so may be shown."""
    absent_columns: NotRequired[list[str]]
    whole_numbers: NotRequired[list[str]]
    database_numbers: NotRequired[list[str]]
    """In a database's table, these columns are numbers there, and so have a decimal point."""
    fed: NotRequired[bool]
    """The source made the rows itself, and there was no file of this shape."""
    form: NotRequired[str]
    """The table came in this form of the source's. Dates are then ISO 8601, and numbers have a decimal point."""
    merges_by_key: NotRequired[bool]
    """Each row replaces the record with its key, whatever the table's `merge_by` says."""
    notes: NotRequired[list[str]]
    parts: NotRequired[list[PartFacts]]
    """No parts are listed where the source made the rows."""
    error_columns: NotRequired[list[str]]
    """In these columns, a cell may hold a spreadsheet's error."""
    garbled_columns: NotRequired[list[str]]
    dated_columns: NotRequired[list[str]]
    null_columns: NotRequired[list[str]]
    """In these columns, a cell may hold text in the wrong encoding, a date, or the word NULL."""
    oddities: NotRequired[dict[Oddity, list[int]]]
    """These rows are no records, and are listed by what is odd about them."""
    public_names: NotRequired[list[str]]
    """These files and sheets may be named: their names are plain or a sender's, or they hold many people."""
    erasures: NotRequired[list[str]]
    """These decisions to erase somebody have been applied to the table."""
    erased: NotRequired[list[int]]
    """The erasures left these rows blank."""
    other_sheets: NotRequired[list[PartFacts]]
    """These sheets have rows that this table did not read."""


def odd_rows(file: FileFacts) -> list[int]:
    """Returns the odd rows that are not kept, and so say nothing about how the others are written."""
    return [row for oddity, rows in file.get("oddities", {}).items() if oddity not in KEPT_ODDITIES for row in rows]


def parts_of(file: FileFacts) -> list[PartFacts]:
    """Facts that list no parts are those of one."""
    if "parts" in file or not file["file"]:
        return file.get("parts", [])
    only = PartFacts(
        file=file["file"],
        sheet=file.get("sheet") or None,
        rows_read=file["rows_read"],
        header_row=file["header_row"],
        separator=file.get("separator"),
        encoding=file.get("encoding"),
        absent_columns=file.get("absent_columns", []),
    )
    return [only]
