"""Tables without their identifying columns, and with each text masked that is not known to be safe."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from duckdb import DuckDBPyConnection

from pipeline.engine.database import one_row
from pipeline.engine.privacy.traits import SourceColumn, Trait, Traits
from pipeline.model.masking import ANYTHING, MANY_PEOPLE, MASK
from pipeline.sinks.selection import Published, Selected
from pipeline.sqltext import literal, name


@dataclass
class Masking:
    published: Published
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._variants = list(map(Traits, self.published.declarations))

    def apply(self, db: DuckDBPyConnection, tables: Sequence[Selected], path: Path | None) -> list[Selected]:
        masked = []
        for table in tables:
            types, traits = table.columns(db), self.traits(table.name)
            quoting = ("record_key", "other_key") if self.published.roles[table.name] in ("findings", "reviews") else ()
            safe = [c for c in types if c in traits and not traits[c].identifying and c not in quoting]
            if columns := [f"{self.cell(db, table.name, c, types, traits[c])} AS {name(c)}" for c in safe]:
                masked.append(Selected(table.name, f"SELECT {', '.join(columns)} FROM ({table.query})"))
                self.count_masked(db, masked[-1])
            else:
                self.notes.append(f"{table.name} is left out, since all its columns are identifying.")
        return masked

    def finish(self, path: Path | None) -> None:
        pass

    def traits(self, table: str) -> dict[str, Trait]:
        """Where variants disagree about a column, the warier one wins."""
        found = [(column, trait) for variant in self._variants for column, trait in variant.of(table).items()]
        return dict(sorted(found, key=lambda each: (each[1].identifying, each[1].form != ANYTHING)))

    def cell(self, db: DuckDBPyConnection, table: str, column: str, types: Mapping[str, str], trait: Trait) -> str:
        value, origin, is_text = name(column), trait.origin, types[column] == "VARCHAR"
        hidden = []
        if is_text and trait.form != ANYTHING:
            reasons = [f"regexp_full_match(trim({value}), {literal(trait.form)})"]
            reasons += [f"{value} IN ({common})"] if origin and (common := self._common(db, origin)) else []
            hidden.append(f"({' OR '.join(reasons)}) IS NOT TRUE")
        if origin and origin.table == table and (personal := _personal(origin, types)):
            hidden.append(personal)
        if not hidden:
            return value
        mask = literal(MASK if is_text else None)
        return f"CASE WHEN {value} IS NOT NULL AND ({' OR '.join(hidden)}) THEN {mask} ELSE {value} END"

    def count_masked(self, db: DuckDBPyConnection, table: Selected) -> dict[str, int]:
        texts = [column for column, type in table.columns(db).items() if type == "VARCHAR"]
        counts = "".join(f", count(*) FILTER ({name(column)} = {literal(MASK)})" for column in texts)
        _, *found = one_row(db, f"SELECT count(*){counts} FROM ({table.query})")
        if masked := {column: count for column, count in zip(texts, found, strict=True) if count}:
            listed = ", ".join(f"{count:,} of {column}" for column, count in masked.items())
            self.notes.append(f"In {table.name}, text that is not known to be safe is written as {MASK}: {listed}.")
        return masked

    def _common(self, db: DuckDBPyConnection, origin: SourceColumn) -> str | None:
        """A query for the texts that many people share."""
        rows = self.published.table(origin.table) if origin.table in self.published.scans else None
        if not rows or origin.column not in (types := rows.columns(db)) or origin.column == origin.person:
            return None
        people = f"DISTINCT {name(origin.person)}" if origin.person and origin.person in types else "*"
        return f"""SELECT {name(origin.column)}::VARCHAR FROM ({rows.query})
                   WHERE ({_personal(origin, types) or "false"}) IS NOT TRUE
                   GROUP BY 1 HAVING count({people}) >= {MANY_PEOPLE}"""


def _personal(origin: SourceColumn, present: Mapping[str, str]) -> str:
    sides = (each for each in origin.identifying_where.items() if each[0] in present)
    return " OR ".join(f"trim({name(column)}::VARCHAR) IN {literal(list(values))}" for column, values in sides)
