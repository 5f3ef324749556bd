"""Sorts sample files and their sheets into tables, by their headers."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path, PurePosixPath

from pipeline.engine.judging.values.languages import is_of_a_date
from pipeline.engine.reading.folders import Listing, stem
from pipeline.engine.reading.formats import READABLE, open_sheets
from pipeline.engine.reading.header import Head
from pipeline.engine.reading.titles import DAY_OR_MONTH, YEAR
from pipeline.errors import DeliveryError
from pipeline.model.declaration.feeds import File
from pipeline.model.facts.places import fits, part_name
from pipeline.model.names import loose, snake_case
from pipeline.model.settings.resolving import Settings

MOSTLY = 0.75
"""A part with this share of its columns in common joins a table that has several parts already."""
UNNAMED = "column_{}"
_YEAR, _PART = r"(?:19|20)\d\d", r"[-_. ]?[WQ]?\d\d?"
_DATE = re.compile(rf"(?i)(?<!\d)(?:{_YEAR}(?:{_PART})*|(?:\d\d?[-_. ]?){{1,2}}{_YEAR})(?!\d)")


@dataclass(frozen=True)
class Sampled:
    file: File
    sheet: str | None
    headers: Sequence[str]
    period: str = ""
    """What its other headers are, if they are periods: `year`, `month` or `day`."""
    placeholders: Mapping[str, list[str]] = field(default_factory=dict)

    @property
    def shape(self) -> frozenset[str]:
        return frozenset(map(loose, self.headers))

    @property
    def stem(self) -> str:
        return stem(PurePosixPath(self.file.name))


@dataclass(frozen=True)
class Shape:
    """One table's parts, and how a declaration names them."""

    name: str
    parts: list[Sampled]
    files: list[str]
    sheets: list[str]

    @property
    def labels(self) -> list[str]:
        """What the declaration takes from the names of files and sheets."""
        spelled = (text for part in self.parts for text in (part.stem, part.sheet) if text)
        return [*(text for text in spelled if loose(text) == loose(self.name)), self.name, *self.files, *self.sheets]

    def placeholders(self, header: str) -> list[str]:
        found = (
            codes for part in self.parts for own, codes in part.placeholders.items() if loose(own) == loose(header)
        )
        return next(found, [])

    @property
    def delivered(self) -> list[File]:
        return list({part.file.name: part.file for part in self.parts}.values())


def shapes_in(
    source: str, paths: Sequence[Path], settings: Settings, dictionary: Path | None
) -> tuple[list[Shape], list[str]]:
    """Groups the sample's files and sheets into tables. Also returns what was left out, and why."""
    left_out: list[str] = []
    files = [file for path in paths for file in _files(path, left_out)]
    others = [file for file in files if not (dictionary and file.path.resolve() == dictionary.resolve())]
    is_all, files = not left_out and others == files, others
    parts = [part for file in files for part in _sampled(file, settings, left_out)]
    if not parts:
        raise DeliveryError(left_out[0] if left_out else f"{paths[0]} holds no table in a format that is read.")
    groups: dict[frozenset[str], list[Sampled]] = {}
    for part in parts:
        groups.setdefault(part.shape, []).append(part)
    for shape in sorted(groups, key=lambda shape: len(groups[shape])):
        larger = (other for other in groups if other != shape and len(groups[other]) >= max(len(groups[shape]), 2))
        if near := next((other for other in larger if len(shape & other) >= MOSTLY * len(shape | other)), None):
            groups[near] += groups.pop(shape)
    shapes: list[Shape] = []
    for group in groups.values():
        name = base = _table_name(source, group, parts)
        while any(shape.name == name for shape in shapes):
            name = f"{base}_{len(shapes) + 1}" if name == base else f"{name}_"
        names = _file_names(group, parts, is_all=is_all and not left_out)
        shapes.append(
            Shape(
                name,
                group,
                [] if list(map(loose, names)) == [loose(name)] and "*" not in names[0] else names,
                _sheet_names(group, parts),
            )
        )
    return shapes, left_out


def _files(path: Path, left_out: list[str]) -> Iterator[File]:
    if not path.exists():
        raise DeliveryError(f"{path} does not exist; give a sample of each table's file.")
    for file in Listing(path).files:
        if file.suffix in READABLE or file == File.at(path):
            yield file
        else:
            left_out.append(file.problem or f"{file.name} is in a format that is not read.")


def _sampled(file: File, settings: Settings, left_out: list[str]) -> Iterator[Sampled]:
    """Among several files or sheets, one that is no table is left out, and said to be."""
    try:
        sheets = [sheet for sheet in open_sheets(file, settings.encoding) if sheet.is_visible]
    except DeliveryError as error:
        sheets = []
        left_out.append(str(error))
    for sheet in sheets:
        try:
            if not (head := Head(sheet, None, settings)).is_empty or len(sheets) == 1:
                header = head.header(part_name(file.name, sheet.sheet if len(sheets) > 1 else None))
                cells = [cell or UNNAMED.format(at) for at, cell in enumerate(header.cells[: len(header.names)], 1)]
                period, others = _periods_among([cell for cell in cells if loose(cell)])
                yield Sampled(file, sheet.sheet, others, period, {cell: sheet.placeholders(cell) for cell in others})
        except DeliveryError as error:
            left_out.append(str(error))
        sheet.release()


def _periods_among(headers: list[str]) -> tuple[str, list[str]]:
    """What kind of period several of them are, and the others. `Week 12` is none."""
    years = list(filter(YEAR.fullmatch, headers))
    dates = [
        each for each in headers if DAY_OR_MONTH.fullmatch(each) and is_of_a_date(re.findall(r"[^\W\d_]{3,}", each))
    ]
    periods = max(years, dates, key=len)
    if len(periods) < 2 or len(periods) == len(headers):
        return "", headers
    is_daily = any(len(re.findall(r"\d+", each)) > 2 and not each.endswith("-01") for each in periods)
    return "year" if periods is years else "day" if is_daily else "month", [h for h in headers if h not in periods]


def _table_name(source: str, group: list[Sampled], parts: list[Sampled]) -> str:
    stems, sheets = {part.stem for part in group}, {part.sheet or "" for part in group}
    shares_its_file = any(other not in group and other.file.name == group[0].file.name for other in parts)
    if shares_its_file and len(sheets) == 1:
        label = sheets.pop()
    else:
        undated = {_with_any_date(each).replace("*", " ").strip("_- .") for each in stems}
        label = (undated.pop() if len(undated) == 1 else _common_start(stems).rstrip("0123456789_- ")) or source
    return as_a_name(label)


def as_a_name(label: str) -> str:
    name = re.sub(r"[^a-z0-9_]", "", snake_case(label))
    return name if name[:1].isalpha() else f"table_{name}".rstrip("_")


def _with_any_date(stem: str) -> str:
    """A pattern with * where a file's name has its date, since the next file will have another."""
    if not _DATE.search(stem):
        return stem
    marked = re.sub(r"[^\W\d_]{3,}", lambda word: "*" if is_of_a_date([word[0]]) else word[0], _DATE.sub("*", stem))
    marked = re.sub(r"(?i)(?<![a-z])v\d+$", "*", marked)  # Its version changes too.
    return re.sub(r"\*[-_. *]*\*", "*", marked)


def _common_start(names: set[str]) -> str:
    """Up to the end of a word."""
    shared = takewhile(lambda letters: len(set(letters)) == 1, zip(*map(str.lower, names), strict=False))
    return re.sub(r"[^\W_]*$", "", "".join(each[0] for each in shared))


def _file_names(group: list[Sampled], parts: list[Sampled], *, is_all: bool) -> list[str]:
    """A pattern where one fits, so that the next delivery may have more senders."""
    own = {part.file.name: part for part in group}
    others = [part for part in parts if part.file.name not in own]
    dated = {_with_any_date(part.stem) for part in own.values()}
    if len(dated) == 1 and "*" in (pattern := dated.pop()) and not any(fits(pattern, each.stem) for each in others):
        return [f"*{group[0].file.suffix}" if pattern == "*" and not is_all else pattern]
    if len(own) == 1:
        return [group[0].file.name if any(other.stem == group[0].stem for other in others) else group[0].stem]
    stems, suffixes = {part.stem for part in own.values()}, {part.file.suffix for part in own.values()}
    ending = _common_start({each[::-1] for each in stems})[::-1]
    patterns = [
        *([f"{_common_start(stems)}*"] if _common_start(stems) else []),
        *([f"*{ending}"] if ending else []),
        *([f"{min(stems)}.*"] if len(stems) == 1 else []),
        *(["*"] if is_all else []),
        *([f"*{min(suffixes)}"] if len(suffixes) == 1 else []),
        "*",
    ]
    for pattern in patterns:
        if not any(
            fits(pattern, name) for other in others for name in (other.stem, PurePosixPath(other.file.name).name)
        ):
            return [pattern]
    # Another table's file that is named outright is left alone by a pattern.
    if len({other.shape for other in others}) == len({other.file.name for other in others}):
        return ["*"]
    return [f"{name.removesuffix(PurePosixPath(name).suffix)}.*" for name in own]


def _sheet_names(group: list[Sampled], parts: list[Sampled]) -> list[str]:
    files = {part.file.name for part in group if part.sheet}
    own = [part.sheet for part in group if part.sheet]
    if any(part.file.name in files and part not in group for part in parts):
        others = {str(part.sheet) for part in parts if part.file.name in files and part not in group}
        start = f"{_common_start(set(own))}*"
        return (
            [start] if len(set(own)) > 1 and not any(fits(start, each) for each in others) else list(dict.fromkeys(own))
        )
    return ["*"] if len(own) > len(files) else []
