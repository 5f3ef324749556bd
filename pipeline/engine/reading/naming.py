"""Maps a header's cells to a table's columns."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from unicodedata import normalize

from pipeline.engine.reading.chunks import Header
from pipeline.engine.reading.wide import is_wide, spreads_in
from pipeline.errors import DeliveryError, Remedy
from pipeline.model.columns.types import Quantity
from pipeline.model.columns.wide import named_in
from pipeline.model.declaration.feedback import ADDED_COLUMNS, REFERENCE
from pipeline.model.declaration.tables import Table
from pipeline.model.names import loose, snake_case
from pipeline.model.rules.merging import GONE
from pipeline.model.settings.resolving import Settings


def name_columns(file: str, found: Header, table: Table | None, settings: Settings, labels: Collection[str]) -> Header:
    """Gives the header's cells their raw-layer names, and raises if the table needs one that is not there.

    Of the cells that the table does not know, an error quotes only `labels`.
    """
    spellings, cells = spellings_of(table, settings) if table else {}, found.cells
    if loose(REFERENCE) in map(loose, cells):
        raise DeliveryError(
            f"{file} holds rows from a workbook of rows to correct, which is no delivery; hand in that workbook "
            "itself, with all of its sheets and without other files."
        )
    columns = table.file_columns if table else []
    # A column without a header can be declared by its place.
    places = {f"column_{at + 1}" for at in range(len(found.names))} & (spellings.keys() - set(map(snake_case, cells)))
    cells = [cell or (place if (place := f"column_{at + 1}") in places else "") for at, cell in enumerate(cells)]
    matched = _match(file, cells, spellings, labels)
    spreads = spreads_in(file, cells, table, matched.values()) if table and is_wide(table, matched) else []
    spread = {at: raw_name for each in spreads for raw_name, at in each.figures.items()}
    fed = {*matched, *spread.values(), *(raw_name for each in spreads for raw_name in each.texts)}
    absent = unmatched = [column for column in columns if column.raw_name not in fed]
    unknown = [cell for at, cell in enumerate(cells) if cell and at not in matched.values() and at not in spread]
    unknown = [cell for cell in unknown if snake_case(cell) not in (*ADDED_COLUMNS, GONE)]
    lacking = [column for column in absent if column.required or not column.optional]
    updates, deleted = settings.load_mode.marks_of_changes(table) if table else (None, None)
    unknown = [cell for cell in unknown if not (updates and loose(cell) == loose(updates.header))]
    can_delete = table and deleted and not any(column.name in table.deletion_columns for column in absent)
    only_deletions = bool(lacking and can_delete and not unknown)
    absent = [] if only_deletions or updates else absent
    if table and lacking and not only_deletions:
        raise _lacks(file, found.row, table, lacking[0].name, [c for c in unknown if c in labels])
    computed = [column.name for column in (table.columns if table else ()) if column.sql]
    by_raw_name = {column.raw_name: column for column in reversed(columns)}
    declared = {
        at: by_raw_name[raw_name] for at, raw_name in (spread | {at: raw for raw, at in matched.items()}).items()
    }
    labels_too = (*table.record_columns, *table.merge_by, table.sender) if table else ()
    return replace(
        found,
        cells=cells,
        names=_raw_names(cells[: len(found.names)], matched, [*spellings, *computed]),
        unknown=unknown,
        absent=[column.header or column.name for column in absent if column.optional is True],
        declared=declared,
        amounts={
            at for at, column in declared.items() if isinstance(column, Quantity) and column.name not in labels_too
        },
        spreads=spreads,
        only_deletions=only_deletions,
        lacks=sorted({c.raw_name for c in unmatched}),
    )


def spellings_of(table: Table, settings: Settings) -> dict[str, list[str]]:
    """Returns, for each raw column, the headers that may feed it, best first."""
    spellings: dict[str, list[str]] = {}
    own = settings.of(table)
    for column in table.file_columns:
        options = [*own.aliases.get(column.name, []), column.header or column.name, *column.aliases]
        # Its name is a spelling too, unless that is another header: `% positive` without its sign.
        if loose(column.name) != loose(snake_case(column.header or "")):
            options.append(column.name)
        spellings.setdefault(column.raw_name, []).extend(_exact(option) for option in options if loose(option))
    return {raw_name: options for raw_name, options in spellings.items() if options}


def _exact(header: str) -> str:
    return normalize("NFC", header).strip().casefold()


def _match(file: str, cells: list[str], spellings: Mapping[str, list[str]], labels: Collection[str]) -> dict[str, int]:
    """An exact match wins over one that ignores blanks and punctuation."""
    wanted = {spelling for options in spellings.values() for spelling in options}
    known = set(map(loose, wanted))
    exact: dict[str, int] = {}
    near: dict[str, list[int]] = defaultdict(list)
    for at, cell in enumerate(cells):
        if cell and exact.setdefault(_exact(cell), at) != at:
            raise _twice(file, cell if loose(cell) in known or cell in labels else None, exact[_exact(cell)], at)
        if _exact(cell) not in wanted:
            near[loose(cell)].append(at)
    matched: dict[str, int] = {}
    for rank in range(max(map(len, spellings.values()), default=0)):
        options = {raw: each[rank] for raw, each in spellings.items() if raw not in matched and rank < len(each)}
        matched |= {raw: exact.pop(option) for raw, option in options.items() if option in exact}
        for raw, option in options.items():
            if raw not in matched and (places := near.pop(loose(option), None)):
                if len(places) > 1:
                    raise _twice(file, cells[places[1]], *places[:2])
                matched[raw] = places[0]
    return matched


def _twice(file: str, name: str | None, first: int, second: int) -> DeliveryError:
    where = f"(columns {first + 1} and {second + 1})"
    if name:
        return DeliveryError(f"{file} has two columns named '{name}' {where}; rename or remove one.")
    return DeliveryError(
        f"{file} has two columns with one header {where}; see whether the header runs on into a row of "
        "data, or else rename or remove one."
    )


def _raw_names(cells: list[str], matched: Mapping[str, int], reserved: Sequence[str]) -> list[str]:
    names = {at: raw_name for raw_name, at in matched.items()}
    taken = set(reserved)
    for at, cell in enumerate(cells):
        if at not in names:
            name = snake_case(cell) or f"column_{at + 1}"
            while name in taken:
                name += f"_{at + 1}"
            names[at] = name
            taken.add(name)
    return [names[at] for at in range(len(cells))]


def _lacks(file: str, row: int, table: Table, column: str, unknown: list[str]) -> DeliveryError:
    if column in (*table.wide, *named_in(table.wide)):
        like = table.wide.get(column) or next(iter(table.wide.values()))
        return DeliveryError(f"{file} has no column like {like} in its header on row {row}; add one.")
    header = table.column(column).header or column
    nearest = get_close_matches(loose(header), {loose(cell): cell for cell in unknown}, n=1, cutoff=0.5)
    found = next((cell for cell in unknown if loose(cell) in nearest), None)
    hint = f" (the nearest header is '{found}')" if found else ""
    place = f" in its header on row {row}" if row else ""
    remedy = Remedy("alias", f"tables.{table.name}.aliases.{column}")
    return DeliveryError(f"{file} has no column {header}{place}{hint}", remedy)
