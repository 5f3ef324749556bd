"""Tables for research: pseudonyms, shifted dates, no free text, no small counts, and a manifest."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NotRequired, TypedDict

from duckdb import DuckDBPyConnection

from pipeline.engine.database import one_row
from pipeline.engine.privacy.traits import Trait
from pipeline.errors import UsageError
from pipeline.model.masking import MASK
from pipeline.sinks.manifest import manifest_path, refuse_other_files
from pipeline.sinks.masked import Masking
from pipeline.sinks.pseudonyms import LONGEST_SHIFT, define_macros, key_for
from pipeline.sinks.selection import Published, Selected
from pipeline.sqltext import literal, name, names
from pipeline.store.files import write_text

OLDEST = 90
CAUTION = "This is pseudonymised data, not anonymous data. Someone who knows a person's story may recognise them."
NO_PERSON = 'nothing says whose date it is; declare the id of the person with deidentify="person"'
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
        for column in (column for column, trait in traits.items() if trait.treatment == "shift"):
            if why := NO_PERSON if len(people) != 1 else ONE_DATE * _is_one_date(db, table, column, people[0]):
                traits[column] = replace(traits[column], treatment="omit", why_omitted=why)
                self.notes.append(f"{table.name}.{column} is left out: {why}.")
        treated = {column: self._column(db, table.name, column, types, traits, people) for column in types}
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

    def _column(
        self,
        db: DuckDBPyConnection,
        table: str,
        column: str,
        types: Mapping[str, str],
        traits: Mapping[str, Trait],
        people: Sequence[str],
    ) -> tuple[str | None, str]:
        """Its SQL, and what the manifest says of it."""
        value, trait, least = name(column), traits[column], self.smallest_count
        counts = [name(each) for each in traits if traits[each].treatment == "count"]
        first = int(max(edition.as_of for edition in self.published.editions)[:4]) - OLDEST
        if trait.treatment in ("shift", "year", "age"):
            value = f"({self._masking.cell(db, table, column, types)})"
        match trait.treatment:
            case "omit":
                return None, f"left out: {trait.why_omitted}"
            case "person" | "pseudonym":
                return f"hp_pseudonym({value})", "replaced by a keyed pseudonym"
            case "shift":
                moved = f"({value} - to_days(hp_days_back({name(people[0])})))::{types[column]}"
                said = f"moved back by 1 to {LONGEST_SHIFT} days, the same for each {people[0]}; emptied before {first}"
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
            case "count" if not people:
                return _blurred(
                    value, least
                ), f"emptied if under {least}, and otherwise rounded to a multiple of {least}"
            case "keep" if trait.is_aggregate and not people and types[column] in ("BIGINT", "DOUBLE"):
                figure = f"CASE WHEN greatest({', '.join(counts) or 0}) >= {least} THEN round({value}, 1) END"
                return figure, f"rounded to one decimal, and emptied unless a count in its row is {least} or more"
        return self._masking.cell(db, table, column, types, dates=not people), "kept"


def _blurred(count: str, least: int) -> str:
    """Rounding keeps a suppressed count from being a total less the others, whichever totals there are.

    One that is alone in its column takes the next smallest along, since a total may be known from elsewhere.
    """
    alone = f"count(*) FILTER ({count} < {least}) OVER () = 1"
    is_next = f"{count} = min({count}) FILTER ({count} >= {least}) OVER ()"
    rounded = f"round({count} / {least})::BIGINT * {least}"
    return f"CASE WHEN {count} >= {least} AND NOT ({alone} AND {is_next}) THEN {rounded} END"


def _is_one_date(db: DuckDBPyConnection, table: Selected, column: str, person: str) -> bool:
    """Such as the days of the export or of a migration, which the recipient may know."""
    days = f"""SELECT {name(column)}::DATE AS day, count(*) AS n, min({name(person)}) AS a, max({name(person)}) AS z
               FROM ({table.query}) WHERE {name(column)} IS NOT NULL GROUP BY 1"""
    weeks = f"""SELECT sum(n) OVER week / sum(n) OVER () AS share, min(a) OVER week <> max(z) OVER week AS several
                FROM ({days}) WINDOW week AS (ORDER BY day RANGE BETWEEN INTERVAL 6 DAYS PRECEDING AND CURRENT ROW)"""
    return bool(one_row(db, f"SELECT count(*) FROM ({weeks}) WHERE share > 0.5 AND several")[0])
