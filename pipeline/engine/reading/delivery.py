"""Finds each table's files in a delivery."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath

from pipeline.engine.reading.folders import ZIP, Listing, is_litter, stem
from pipeline.engine.reading.formats import READABLE, READERS, open_sheets
from pipeline.errors import DeliveryError, Remedy
from pipeline.messages import some
from pipeline.model.declaration.feeds import Delivery, File, Form
from pipeline.model.declaration.source import Source
from pipeline.model.declaration.tables import Table
from pipeline.model.facts.places import fits, is_pattern
from pipeline.model.names import loose
from pipeline.model.settings.resolving import Settings

_PREFERRED = {suffix for reader in READERS if reader.is_preferred for suffix in reader.suffixes}
_WORKBOOKS = {suffix for reader in READERS if reader.is_workbook for suffix in reader.suffixes}
_COMPANIONS = {suffix: reader.companions for reader in READERS for suffix in reader.suffixes}
_NUMBERED = re.compile(r"(.*)-(\d+)")
Found = dict[str, list[File]]


def find_files(source: Source, settings: Settings, listing: Listing) -> Delivery:
    """Nested folders and zips are searched only for a pattern, or if a table is not among the files at the top."""
    path = listing.path
    if not path.exists():
        raise DeliveryError(f"{path} does not exist; give the folder or file that was delivered.")
    present, required = listing.files_at_the_top, [table for table in source.tables if not table.optional]
    folders = [f"{each.name}/" for each in listing.folders_at_the_top if not is_litter(each)]
    has_patterns = any(is_pattern(name) for table in source.tables for name in names_of(table, settings))
    found = {} if has_patterns else _assign(source, settings, present, path)
    if not found or any(table.name not in found for table in required):
        present, folders = listing.files, []
        found = _assign(source, settings, present, path)
    found = {table: [_with_companions(file, present) for file in files] for table, files in found.items()}
    used = {each.name for files in found.values() for file in files for each in (file, *file.companions)}
    others = [file for file in present if file.name not in used]
    missing = [table for table in required if table.name not in found]
    if missing and (damaged := [file for file in others if file.problem]):
        raise DeliveryError(damaged[0].problem)
    if settings.load_mode.to_deliver(found.keys(), {table.name for table in required}) - found.keys():
        if len(others) == 1 and others[0].suffix not in READABLE:
            open_sheets(others[0], settings.encoding)  # It may be in a format that is not read.
        wanted = (next(filter(is_pattern, names_of(table, settings)), f"{table.name}.csv") for table in missing)
        is_a_folder = path.is_dir() or path.suffix.lower() == ZIP
        hint = f" (other files there: {some([file.name for file in others])})" if others and is_a_folder else ""
        remedy = Remedy("name_file", f"tables.{missing[0].name}.file")
        raise DeliveryError(f"The delivery {path.name} lacks {', '.join(wanted)}{hint}", remedy)
    return Delivery(found, [*(file.name for file in others), *folders])


def delivery_at(source: Source, settings: Settings, listing: Listing, scratch: Path) -> Delivery:
    """Returns what lies there, as a file per table or in one of the source's forms."""
    if not (found := find_form(source, settings, listing)):
        return find_files(source, settings, listing)
    form, files, ignored = found
    every_table = dict.fromkeys((table.name for table in source.tables), files)
    return Delivery(every_table, ignored, splitter=form.splitter(files, settings, scratch), made_on=form.made_on(files))


def find_form(source: Source, settings: Settings, listing: Listing) -> tuple[Form, list[File], list[str]] | None:
    """Returns the form that the delivery is in, its files, and the names of the rest. A file per table comes first."""
    if not (source.forms and listing.path.exists()):
        return None
    for is_nested_too in (False, True):
        present = listing.files if is_nested_too else listing.files_at_the_top
        for form in source.forms:
            claimed = {file.name for file in form.own_files(present)}
            files, others = ([f for f in present if (f.name in claimed) == own] for own in (True, False))
            if any(not source.table(table).optional for table in _assign(source, settings, others, listing.path)):
                return None
            if files and is_nested_too:
                return form, files, [file.name for file in others]
    return None


def names_of(table: Table, settings: Settings) -> Sequence[str]:
    chosen = settings.of(table).file
    return [chosen] if chosen else [table.name, *table.files]


def sheets_of(table: Table, settings: Settings) -> Sequence[str]:
    chosen = settings.of(table).sheet
    return [chosen] if chosen else table.sheets


def _assign(source: Source, settings: Settings, present: list[File], path: Path) -> Found:
    readable = [f for f in present if f.suffix in READABLE or (f.path == path and not f.member and f.suffix != ZIP)]
    patterns = {table.name: list(filter(is_pattern, names_of(table, settings))) for table in source.tables}
    named = (table for table in source.tables if not patterns[table.name])
    found = {table.name: files for table in named if (files := _by_name(table, settings, readable))}
    # A pattern leaves alone what another table has claimed, and `*.csv` what `lab_*.csv` has.
    for is_broad in (False, True):
        claimed = {file.name for files in found.values() for file in files}
        for table in source.tables:
            own = patterns[table.name]
            if own and is_broad == any(re.fullmatch(r"\*(\.[^.]*)?", pattern) for pattern in own):
                shares = _WORKBOOKS if sheets_of(table, settings) else ()
                free = [file for file in present if file.name not in claimed or file.suffix in shares]
                found |= {table.name: files} if (files := _by_pattern(table, settings, free)) else {}
    claimed = {file.name for files in found.values() for file in files}
    unclaimed = _foremost([file for file in readable if file.name not in claimed])
    required = [table for table in source.tables if not table.optional]
    if len(required) == 1 and len(unclaimed) == 1 and not patterns[required[0].name]:
        found.setdefault(required[0].name, unclaimed)
    elif len(unclaimed) == 1 and unclaimed[0].suffix in _WORKBOOKS and any(t.name not in found for t in required):
        found |= dict.fromkeys(_tables_in(unclaimed[0], source, settings) - found.keys(), unclaimed)
    return {table.name: found[table.name] for table in source.tables if table.name in found}


def _forms(file: File) -> tuple[str, str, str]:
    path = PurePosixPath(file.name)
    return file.name, path.name, stem(path)


def _foremost(files: list[File]) -> list[File]:
    """Returns the files nearest the top, and of them, those in a preferred format."""

    def rank(file: File) -> tuple[int, bool]:
        return file.name.count("/"), file.suffix not in _PREFERRED

    best = min(map(rank, files), default=None)
    return [file for file in files if rank(file) == best]


def _by_name(table: Table, settings: Settings, files: list[File]) -> list[File]:
    names = set(map(loose, names_of(table, settings)))
    matches = _foremost([file for file in files if names.intersection(map(loose, _forms(file)))])
    if len(matches) > 1:
        raise DeliveryError(
            f"{some([file.name for file in matches], ' and ')} could each be the {table.name} table",
            Remedy("choose_file", f"tables.{table.name}.file"),
        )
    return matches or _numbered(table, names, files)


def _numbered(table: Table, names: set[str], files: list[File]) -> list[File]:
    """Finds an export that is split as patients-1.csv, patients-2.csv. A gap in the numbers is a missing part."""
    split = ((file, _NUMBERED.fullmatch(_forms(file)[2])) for file in files)
    numbers = {file.name: int(found[2]) for file, found in split if found and loose(found[1]) in names}
    parts = _foremost([file for file in files if numbers.get(file.name, 10**4) < 10**4])
    by_number = {numbers[file.name]: file for file in parts}
    if 1 not in by_number or max(by_number) > 2 * len(parts) + 10:
        return []
    if len(by_number) < len(parts):
        raise DeliveryError(f"Two files are the same part of {table.name}, among {some([f.name for f in parts])}.")

    def absent(number: int) -> File:
        name = re.sub(r"0*1(?=\D*$)", lambda one: str(number).zfill(len(one[0])), by_number[1].name)
        return File(name, by_number[1].path, problem=f"{name} is missing from the numbered files; ask for it.")

    return [by_number.get(number) or absent(number) for number in range(1, max(by_number) + 1)]


def _by_pattern(table: Table, settings: Settings, files: list[File]) -> list[File]:
    """Finds the files that match, in any format: a sender's PDF or a broken zip is a part that cannot be read."""
    names = names_of(table, settings)

    def matches(file: File) -> bool:
        forms = _forms(file)
        return any(fits(n, form) if is_pattern(n) else loose(n) == loose(form) for n in names for form in forms)

    helpers = {suffix for suffixes in _COMPANIONS.values() for suffix in suffixes}
    return [f for f in files if (matches(f) and f.suffix not in helpers) or (f.problem and f.suffix == ZIP)]


def _tables_in(workbook: File, source: Source, settings: Settings) -> set[str]:
    """Returns the tables that have a sheet of their own there."""
    sheets = []
    with suppress(DeliveryError):
        sheets = [reader.sheet or "" for reader in open_sheets(workbook, None)]
    wanted = {table.name: sheets_of(table, settings) or [table.name] for table in source.tables}
    return {t for t, names in wanted.items() if any(loose(n) == loose(s) or fits(n, s) for n in names for s in sheets)}


def _with_companions(file: File, present: list[File]) -> File:
    if not (suffixes := _COMPANIONS.get(file.suffix)):
        return file
    folder = PurePosixPath(file.name).parent
    return replace(
        file, companions=[f for f in present if f.suffix in suffixes and PurePosixPath(f.name).parent == folder]
    )
