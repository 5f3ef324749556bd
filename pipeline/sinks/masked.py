"""Tables without their identifying columns, and with each text masked that is not known to be safe."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path

from duckdb import DuckDBPyConnection

from pipeline.engine.database import one_row
from pipeline.engine.privacy.traits import SourceColumn, Trait, Traits
from pipeline.model.privacy.masking import ANYTHING, DATE, HAS_A_DATE, LEAST_ID, MASK, NUMBER
from pipeline.sinks.selection import Published, Selected
from pipeline.sqltext import literal, name
from pipeline.store.lake.hidden_names import labels_in
from pipeline.store.tables.sql import union_of

_NAMES_OF_PARTS = ("_file", "_sheet", "file", "sheet", "other_file", "other_sheet", "origin_file")


@dataclass
class Masking:
    published: Published
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._variants = list(map(Traits, self.published.declarations))
        self.traits = cache(self._traits)
        self._columns_of = cache(Selected.columns)

    def apply(self, db: DuckDBPyConnection, tables: Sequence[Selected], path: Path | None) -> list[Selected]:
        masked = []
        for table in tables:
            query = self._audit(db, table) if self.published.roles[table.name] == "audit" else self._query(db, table)
            if query:
                masked.append(Selected(table.name, query))
                self.count_masked(db, masked[-1])
            else:
                self.notes.append(f"{table.name} is left out, since all its columns are identifying.")
        return masked

    def _query(self, db: DuckDBPyConnection, table: Selected) -> str | None:
        types, traits = table.columns(db), self.traits(table.name)
        quoting = ("record_key", "other_key") if self.published.roles[table.name] in ("findings", "reviews") else ()
        safe = [c for c in types if c in traits and not traits[c].identifying and c not in quoting]
        columns = [f"{self.cell(db, table.name, c, types)} AS {name(c)}" for c in safe]
        return f"SELECT {', '.join(columns)} FROM ({table.query})" if columns else None

    def _audit(self, db: DuckDBPyConnection, table: Selected) -> str:
        """Masks each row of an audit table as the findings of the table that it is about. The rest of it is counts."""
        declared = [each for each in self.published.findings if self.traits(each)]
        if table.name == "audit.findings":
            parts = [f"({self._query(db, self.published.table(each))})" for each in declared]
        else:
            parts = [self._counts(db, table, each) for each in declared]
        return f"SELECT * FROM {union_of(parts)}" if parts else ""

    def _counts(self, db: DuckDBPyConnection, table: Selected, findings: str) -> str:
        types, traits = table.columns(db), self.traits(findings)
        cells = {c: name(c) for c in types if c != "problem"}  # What a reading error says may quote the file.
        for column in cells.keys() & {"sender", "file", "sheet"}:
            is_hidden = traits[column].identifying
            cells[column] = literal(MASK) if is_hidden else self.cell(db, findings, column, types)
        own = f"table_name = {literal(findings.partition('.')[2])}"
        return (
            f"(SELECT {', '.join(f'{sql} AS {name(c)}' for c, sql in cells.items())} FROM ({table.query}) WHERE {own})"
        )

    def finish(self, path: Path | None) -> None:
        pass

    def _traits(self, table: str) -> dict[str, Trait]:
        """Returns each column's traits. Where variants disagree about a column, the warier one wins."""
        found = [(column, trait) for variant in self._variants for column, trait in variant.of(table).items()]
        return dict(sorted(found, key=lambda each: (each[1].identifying, each[1].form != ANYTHING)))

    def cell(
        self, db: DuckDBPyConnection, table: str, column: str, types: Mapping[str, str], *, dates: bool = True
    ) -> str:
        """Returns the SQL that masks a column. Without `dates`, a text that holds one is hidden too."""
        value, is_text = name(column), types[column] == "VARCHAR"
        is_ours = is_text and self.traits(table)[column].form == ANYTHING
        if is_ours and column in _NAMES_OF_PARTS and self._labels:
            return f"coalesce({literal(self._labels)}[{value}], {value})"
        if is_ours and column == "_reason" and self._labels:
            return rf"regexp_replace({value}, '(?s)(\(see (?:batch .*?, )?row \d+) of .*', '\1 of another part)')"
        if not (hidden := self._hidden(db, table, column, types, dates)):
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

    @cached_property
    def _labels(self) -> dict[str, str]:
        return labels_in(self.published.home, self.published.source.name)

    def _hidden(
        self, db: DuckDBPyConnection, table: str, column: str, types: Mapping[str, str], dates: bool
    ) -> list[str]:
        """Conditions, any of which hides the cell."""
        traits = self.traits(table)
        trait, hidden = (
            traits[column],
            self._unsafe(db, column, traits[column], dates) if types[column] == "VARCHAR" else [],
        )
        for text in (text for text in trait.made_from if types.get(text) == "VARCHAR"):
            # Read as a number or a date, it is as safe as any other that is written so.
            typed = {"VARCHAR": "", "DATE": DATE, "TIMESTAMP": DATE}.get(types[column], NUMBER)
            own = replace(traits[text], form="|".join(filter(None, (traits[text].form, typed))))
            is_moved = not dates and typed == DATE
            hidden += [
                f"{name(text)} IS NOT NULL AND ({each})" for each in self._unsafe(db, text, own, dates or is_moved)
            ]
        if trait.may_be_an_id and types[column] in ("BIGINT", "DOUBLE"):
            hidden.append(f"abs({name(column)}) >= {LEAST_ID}")
        if (origin := trait.origin) and origin.identifying_rows:
            if origin.table == table:
                hidden.append(origin.personal(types))
            elif rows := self._rows_of(db, origin):
                hidden.append(f"{name(column)}::VARCHAR IN ({origin.hidden(*rows)})")
        return hidden

    def _unsafe(self, db: DuckDBPyConnection, column: str, trait: Trait, dates: bool) -> list[str]:
        value, unsafe = name(column), []
        is_safe = f"regexp_full_match(trim({value}), {literal(trait.form)})" if trait.form != ANYTHING else "false"
        if trait.form != ANYTHING:
            common = trait.origin and (rows := self._rows_of(db, trait.origin)) and trait.origin.common(*rows)
            unsafe.append(f"({is_safe}{f' OR {value} IN ({common})' if common else ''}) IS NOT TRUE")
        if not dates:
            unsafe.append(f"(regexp_matches({value}, {literal(HAS_A_DATE)}) AND NOT {is_safe})")
        return unsafe

    def _rows_of(self, db: DuckDBPyConnection, origin: SourceColumn) -> tuple[str, Mapping[str, str]] | None:
        """Returns the rows and columns of the table that a column comes from, if that is published and has it."""
        rows = self.published.table(origin.table) if origin.table in self.published.scans else None
        return (f"({rows.query})", types) if rows and origin.column in (types := self._columns_of(rows, db)) else None
