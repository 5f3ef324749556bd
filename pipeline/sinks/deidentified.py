"""Tables for research: pseudonyms, shifted dates, no free text, no small counts, and a manifest."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NotRequired, TypedDict

from duckdb import DuckDBPyConnection

from pipeline.engine.database import one_row
from pipeline.engine.plan import Plan
from pipeline.engine.privacy.traits import Trait
from pipeline.errors import UsageError
from pipeline.model.declaration.people import DECLARE_THE_PERSON
from pipeline.model.declaration.source import Source
from pipeline.model.declaration.tables import Table
from pipeline.model.privacy.masking import MASK
from pipeline.sinks.manifest import manifest_path, refuse_other_files
from pipeline.sinks.masked import Masking
from pipeline.sinks.pseudonyms import LONGEST_SHIFT, define_macros, key_for
from pipeline.sinks.selection import Published, Selected
from pipeline.sqltext import literal, name, names
from pipeline.store.disk.files import write_text

OLDEST = 90
CAUTION = "This is pseudonymised data, not anonymous data. Someone who knows a person's story may recognise them."
NO_PERSON = f"nothing says whose date it is; {DECLARE_THE_PERSON}"
ONE_DATE = "most rows have a date in the same week, which would give the offset away"
_DEMOGRAPHIC = re.compile(r"(^|_)(sex|gender|race|ethnicity|marital|state|region|district|programme)($|_)")


class Group(TypedDict):
    columns: list[str]
    people: int


class TableManifest(TypedDict):
    columns: dict[str, str]
    smallest_group: NotRequired[Group]


@dataclass
class Deidentifying:
    published: Published
    recipient: str
    smallest_count: int
    manifest: dict[str, TableManifest] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._masking = Masking(self.published)
        self.notes = self._masking.notes
        self._spaces_of_people = {space for each in self.published.declarations for space in _main_spaces(each)}

    def apply(self, db: DuckDBPyConnection, tables: Sequence[Selected], path: Path | None) -> list[Selected]:
        if others := [table.name for table in tables if self.published.roles[table.name] not in ("kept", "derived")]:
            raise UsageError(f"{others[0]} cannot be de-identified; only kept and derived tables can.")
        refuse_other_files(path, self.published.source.name, self.recipient, [table.name for table in tables])
        key, is_new = key_for(self.published.home, self.recipient)
        if is_new:
            self.notes.append(f"Made a key for {self.recipient}, in {self.published.home.keys}. Never send it along.")
        define_macros(db, key)
        done = [each for table in tables if (each := self._table(db, table))]
        if groups := [(group["people"], table) for table, group in self._groups().items()]:
            self.notes.append(
                "The smallest group of people with the same demographics is of {:,}, in {}.".format(*min(groups))
            )
        if path is None:  # A database has no place for a file.
            done.append(Selected("export.manifest", f"SELECT {literal(self._as_json())} AS manifest"))
        elif path == manifest_path(path).parent and not manifest_path(path).exists():
            self.finish(path)  # It claims the folder, so that an export that is killed can be run again.
        return done

    def finish(self, path: Path | None) -> None:
        if path:
            write_text(manifest_path(path), self._as_json())

    def _as_json(self) -> str:
        return json.dumps(
            {
                "source": self.published.source.name,
                "for": self.recipient,
                "caution": CAUTION,
                "smallest_group": min((group["people"] for group in self._groups().values()), default=None),
                "tables": self.manifest,
            },
            indent=2,
            ensure_ascii=False,
        )

    def _groups(self) -> dict[str, Group]:
        return {table: each["smallest_group"] for table, each in self.manifest.items() if "smallest_group" in each}

    def _table(self, db: DuckDBPyConnection, table: Selected) -> Selected | None:
        types, declared = table.columns(db), self._masking.traits(table.name)
        undeclared = Trait(treatment="omit", why_omitted="the source does not declare it")
        traits = {column: declared.get(column, undeclared) for column in types}
        people = [column for column, trait in traits.items() if trait.treatment == "person"]
        person = self._in_its_space(name(people[0]), traits[people[0]].space) if len(people) == 1 else None
        if person := person or self._person_behind(table.name):
            table = Selected(table.name, f"SELECT *, {person} AS _person FROM ({table.query}) AS {_alias(table.name)}")
        for column in (column for column, trait in traits.items() if trait.treatment == "shift"):
            if why := ONE_DATE * _is_one_date(db, table, column) if person else NO_PERSON:
                traits[column] = replace(traits[column], treatment="omit", why_omitted=why)
                self.notes.append(f"{table.name}.{column} is left out: {why}.")
        is_personal = bool(people or person)
        treated = {column: self._column(db, table.name, column, types, traits, is_personal) for column in types}
        said = {column: sentence for column, (_, sentence) in treated.items()}
        self.manifest[table.name] = {"columns": said}
        if not (columns := [f"{sql} AS {name(column)}" for column, (sql, _) in treated.items() if sql]):
            self.notes.append(f"{table.name} is left out, since none of its columns may stay.")
            return None
        done = Selected(table.name, f"SELECT {', '.join(columns)} FROM ({table.query})")
        kept = [column for column, (sql, _) in treated.items() if sql and traits[column].treatment == "keep"]
        if kept:
            texts = Selected(table.name, f"SELECT {names(kept)} FROM ({done.query})")
            for column, count in self._masking.count_masked(db, texts).items():
                said[column] = f"kept, but for {count:,} values that are not known to be safe, written as {MASK}"
        ages = [column for column, trait in traits.items() if trait.treatment in ("year", "age")]
        if people and (shared := [*ages, *filter(_DEMOGRAPHIC.search, kept)]):
            sizes = f"SELECT count(DISTINCT {name(people[0])}) AS size FROM ({done.query}) GROUP BY {names(shared)}"
            if size := one_row(db, f"SELECT min(size) FILTER (size > 0) FROM ({sizes})")[0]:
                self.manifest[table.name]["smallest_group"] = {"columns": shared, "people": size}
        # The order of delivery would lead back to it.
        return Selected(table.name, f"FROM ({done.query}) ORDER BY ALL")

    def _in_its_space(self, id: str, space: str) -> str:
        """SQL for the text that a pseudonym and an offset are made from. Only people's ids stand without a space."""
        if space in self._spaces_of_people:
            return id
        return f"{literal(space)} || chr(31) || {id}::VARCHAR"

    def _person_behind(self, qualified: str) -> str | None:
        """SQL for whose a row is, in a kept table that leads to its person through the rows that it refers to."""
        for source in self.published.declarations:
            for table in (table for table in source.tables if Plan(source).kept_name(table) == qualified):
                return self._person_of(source, table, [])
        return None

    def _person_of(self, source: Source, table: Table, seen: Sequence[Table]) -> str | None:
        kept = Plan(source).kept_name(table)
        if (column := source.people.person_column(table)) and table.column(column).publish:
            return self._in_its_space(f"{_alias(kept)}.{name(column)}", source.people.spaces.of(table, column))
        for way in source.people.ways_to_its_person(table):
            is_usable = way.source is source and way.parent not in seen and not way.among_several
            if is_usable and (person := self._person_of(source, way.parent, [*seen, table])):
                parent, pairs = Plan(source).kept_name(way.parent), zip(way.columns, way.parent_columns, strict=True)
                same = (f"{_alias(kept)}.{name(a)}::VARCHAR = {_alias(parent)}.{name(b)}::VARCHAR" for a, b in pairs)
                rows = f"({self.published.table(parent).query}) AS {_alias(parent)}"
                if all(table.column(each).publish for each in way.columns):
                    return f"(SELECT min({person}) FROM {rows} WHERE {' AND '.join(same)})"
        return None

    def _column(
        self,
        db: DuckDBPyConnection,
        table: str,
        column: str,
        types: Mapping[str, str],
        traits: Mapping[str, Trait],
        is_personal: bool,
    ) -> tuple[str | None, str]:
        """Returns the SQL that de-identifies a column, and what the manifest says of it."""
        value, trait, least = name(column), traits[column], self.smallest_count
        counts = [name(each) for each in traits if traits[each].treatment == "count"]
        first = int(max(edition.as_of for edition in self.published.editions)[:4]) - OLDEST
        if trait.treatment in ("shift", "year", "age"):
            value = f"({self._masking.cell(db, table, column, types)})"
        match trait.treatment:
            case "omit":
                return None, f"left out: {trait.why_omitted}"
            case "person" | "pseudonym":
                return f"hp_pseudonym({self._in_its_space(value, trait.space)})", "replaced by a keyed pseudonym"
            case "shift":
                moved = f"({value} - to_days(hp_days_back(_person)))::{types[column]}"
                said = f"moved back by 1 to {LONGEST_SHIFT} days, the same for each person; emptied before {first}"
                return f"CASE WHEN year({moved}) >= {first} THEN {moved} END", said
            case "year":
                year = f"if(year({value}) < {first}, {first}, year({value}))::BIGINT"
                return year, f"replaced by its year; {first} stands for any earlier one"
            case "age":
                age = f"if({value} > {OLDEST}, {OLDEST}, floor({value}))::{types[column]}"
                days = [name(each) for each in traits if traits[each].treatment == "shift"]
                if days and re.search("onset|_at_", column):  # With its date, it would give the year of birth.
                    age = f"CASE WHEN (year(least({', '.join(days)})) - {value} < {first}) IS NOT TRUE THEN {age} END"
                return age, f"kept as a whole number; {OLDEST} stands for any higher one"
            case "count" if not is_personal:
                return _blurred(
                    value, least
                ), f"emptied if under {least}, and otherwise rounded to a multiple of {least}"
            case "keep" if trait.is_aggregate and not is_personal and types[column] in ("BIGINT", "DOUBLE"):
                figure = f"CASE WHEN greatest({', '.join(counts) or 0}) >= {least} THEN round({value}, 1) END"
                return figure, f"rounded to one decimal, and emptied unless a count in its row is {least} or more"
        return self._masking.cell(db, table, column, types, dates=not is_personal), "kept"


def _main_spaces(source: Source) -> list[str | None]:
    return [source.people.main_space, *(space for other in source.others.values() for space in _main_spaces(other))]


def _alias(table: str) -> str:
    return name(f"_{table}")


def _blurred(count: str, least: int) -> str:
    """Rounding keeps a suppressed count from being a total less the others, whichever totals there are.

    One that is alone in its column takes the next smallest along, since a total may be known from elsewhere.
    """
    alone = f"count(*) FILTER ({count} < {least}) OVER () = 1"
    is_next = f"{count} = min({count}) FILTER ({count} >= {least}) OVER ()"
    rounded = f"round({count} / {least})::BIGINT * {least}"
    return f"CASE WHEN {count} >= {least} AND NOT ({alone} AND {is_next}) THEN {rounded} END"


def _is_one_date(db: DuckDBPyConnection, table: Selected, column: str) -> bool:
    """Says whether a column's dates mostly fall in one week, as an export's or a migration's do.

    The recipient may know those.
    """
    days = f"""SELECT {name(column)}::DATE AS day, count(*) AS n, min(_person) AS a, max(_person) AS z
               FROM ({table.query}) WHERE {name(column)} IS NOT NULL GROUP BY 1"""
    weeks = f"""SELECT sum(n) OVER week / sum(n) OVER () AS share, min(a) OVER week <> max(z) OVER week AS several
                FROM ({days}) WINDOW week AS (ORDER BY day RANGE BETWEEN INTERVAL 6 DAYS PRECEDING AND CURRENT ROW)"""
    return bool(one_row(db, f"SELECT count(*) FROM ({weeks}) WHERE share > 0.5 AND several")[0])
