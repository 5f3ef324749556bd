"""Opens a table's files, and chooses the sheets to read in each."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from pipeline.engine.reading.chunks import Header
from pipeline.engine.reading.delivery import sheets_of
from pipeline.engine.reading.formats import Reader, open_sheets, unreadable
from pipeline.engine.reading.header import Head
from pipeline.errors import DeliveryError, Remedy, suggest
from pipeline.model.declaration.feeds import File
from pipeline.model.declaration.tables import Table
from pipeline.model.facts.files import PartFacts
from pipeline.model.facts.places import fits, is_pattern, part_name
from pipeline.model.names import loose
from pipeline.model.settings.resolving import Settings

SMALL_BYTES = 500_000


@dataclass(frozen=True)
class OpenPart:
    reader: Reader
    header: Header


@dataclass(frozen=True)
class BadPart:
    file: str
    sheet: str | None
    error: DeliveryError


@dataclass
class Opener:
    table: Table | None
    settings: Settings
    other_sheets: list[PartFacts] = field(default_factory=list)
    """Fills as parts are opened."""

    def parts(self, files: Sequence[File]) -> Iterator[OpenPart | BadPart]:
        for file in files:
            try:
                sheets = open_sheets(file, self.settings.of_part(self.table, file.name, None).encoding)
                yield from (
                    self._of_workbook(file, sheets) if sheets[:1] and sheets[0].sheet else self._all(file, sheets)
                )
            except DeliveryError as error:
                yield BadPart(file.name, None, error)

    def _all(self, file: File, sheets: Sequence[Reader]) -> Iterator[OpenPart]:
        if not sheets:
            raise DeliveryError(f"{file.name} is empty; it needs at least its header line.")
        yield from (OpenPart(sheet, self._head(sheet).header(file.name)) for sheet in sheets)

    def _head(self, sheet: Reader) -> Head:
        return Head(sheet, self.table, self.settings)

    def _of_workbook(self, file: File, sheets: Sequence[Reader]) -> Iterator[OpenPart | BadPart]:
        wanted = sheets_of(self.table, self.settings) if self.table else ()
        chosen = (
            [sheet for sheet in sheets if _is_wanted(sheet, wanted, sheets)] if wanted else [self._best(file, sheets)]
        )
        if not chosen:
            names = [str(sheet.sheet) for sheet in sheets]
            raise DeliveryError(f"{file.name} has no sheet '{wanted[0]}'; {suggest(wanted[0], names)}")
        read = []
        for sheet in chosen:
            try:
                head = self._head(sheet)
                if len(chosen) > 1 and self._is_no_table(head):
                    continue
                read.append(sheet)
                yield OpenPart(sheet, head.header(part_name(file.name, sheet.sheet if len(sheets) > 1 else None)))
            except DeliveryError as error:
                yield BadPart(file.name, sheet.sheet, error)
        if not read:
            self._head(chosen[0]).header(file.name)
        for sheet in (sheet for sheet in sheets if sheet not in read):
            if (sheet.is_visible or any(map(is_pattern, wanted))) and (rows := sheet.filled_rows()):
                self.other_sheets.append(PartFacts(file=file.name, sheet=sheet.sheet, rows_read=rows - 1, header_row=1))
            sheet.release()

    def _is_no_table(self, head: Head) -> bool:
        """Says whether a sheet is one of instructions or the like.

        One as wide as the table may only lack its header.
        """
        needed = sum(not column.optional for column in self.table.file_columns) if self.table else 0
        return head.is_empty or (head.score <= (needed > 3) and head.width <= needed / 2)

    def _best(self, file: File, sheets: Sequence[Reader]) -> Reader:
        """Returns the visible sheet whose header fits.

        Reading one of two that do would lose the other's rows unseen.
        """
        heads = [self._head(sheet) for sheet in sheets if sheet.is_visible] or [self._head(sheets[0])]
        table = self.table
        own = [head for head in heads if table and head.score and loose(str(head.reader.sheet)) == loose(table.name)]
        best = max(heads, key=lambda head: (head.score, head.has_rows))
        best = own[0] if own and own[0].score == best.score else best
        if table and best.score:
            header = best.header(part_name(file.name, best.reader.sheet if len(sheets) > 1 else None))
            needed = {loose(header.cells[at]) for at, column in header.declared.items() if not column.optional}
            for head in heads:
                if head is not best and needed and head.has_rows and needed <= set(map(loose, head.cells)):
                    raise DeliveryError(
                        f"The sheets '{best.reader.sheet}' and '{head.reader.sheet}' of {file.name} could each be the "
                        f"{table.name} table",
                        Remedy("choose_sheet", f"tables.{table.name}.sheet"),
                    )
        return best.reader


def _is_wanted(sheet: Reader, wanted: Sequence[str], sheets: Sequence[Reader]) -> bool:
    name, names = str(sheet.sheet), [each.sheet for each in sheets]
    return any(
        sheet.is_visible and fits(each, name) if is_pattern(each) else
        each == name or (each not in names and loose(each) == loose(name))
        for each in wanted
    )  # fmt: skip


def check_header(files: Sequence[File], table: Table, settings: Settings) -> None:
    """Raises now what reading would raise if no part has the table's header, unless that costs a whole reading."""
    if any(
        file.suffix not in (".csv", ".tsv", ".txt", ".psv", ".gz") and file.size > SMALL_BYTES for file in files[:1]
    ):
        return
    problems = []
    for part in Opener(table, settings).parts(files):
        if isinstance(part, OpenPart):
            return
        problems.append(part.error)
    raise none_is_readable(problems)


def is_blank(files: Sequence[File], table: Table, settings: Settings) -> bool:
    """Says whether the files have a header and nothing below it, as a template has that nobody filled in."""
    if any(file.size > SMALL_BYTES for file in files):
        return False
    for part in Opener(table, settings).parts(files):
        if isinstance(part, BadPart):
            return False
        with unreadable(part.reader.file):
            columns = (each for chunk in part.reader.chunks(part.header) for each in (*chunk.fields, chunk.malformed))
            if any(cell and cell.strip() for column in columns for cell in column.to_pylist()):
                return False
    return True


def has_no_rows(name: str) -> DeliveryError:
    return DeliveryError(f"{name} has no rows; fill them in below the header, and send it again.")


def has_updates(files: Sequence[File], table: Table, settings: Settings) -> bool:
    headers = (part.header.unknown for part in Opener(table, settings).parts(files) if isinstance(part, OpenPart))
    return table.updates is not None and any(loose(table.updates.header) in map(loose, each) for each in headers)


def none_is_readable(errors: Sequence[DeliveryError]) -> DeliveryError:
    first = errors[0]
    return (
        DeliveryError(f"None of the {len(errors):,} parts can be read. {first.what}", first.remedy)
        if errors[1:]
        else first
    )
