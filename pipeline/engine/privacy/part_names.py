"""Which of a raw table's files and sheets may be named outside the lake."""

from collections.abc import Sequence

from duckdb import DuckDBPyConnection

from pipeline.model.declaration.people import name_columns, raw_cells
from pipeline.model.declaration.source import Source
from pipeline.model.declaration.tables import Table
from pipeline.model.facts.files import FileFacts, parts_of
from pipeline.model.privacy.masking import MANY_PEOPLE
from pipeline.model.privacy.plain_names import is_plain, pairs_in, strange_words, vocabulary_of
from pipeline.sqltext import literal, name, names


def public_names(db: DuckDBPyConnection, source: Source, table: Table, file: FileFacts, raw: str) -> list[str]:
    """Besides the plain ones. A name that many people's rows share names none of them."""
    known, person, public = vocabulary_of(source), source.people.counted_by(table), list[str]()
    cells = (
        [cell for cell in raw_cells(table, [person]) if cell in (*file["headers"], "_file", "_sheet")] if person else []
    )
    people = f"DISTINCT row({names(cells)})" if cells else "*" if not person else "DISTINCT 0"

    def of_many(column: str) -> list[str]:
        query = f"SELECT {name(column)} FROM {raw} GROUP BY 1 HAVING count({people}) >= {MANY_PEOPLE}"
        return [text for (text,) in db.execute(query).fetchall()]

    for column in ("_file", "_sheet"):
        parts = (part for part in parts_of(file) if column == "_file" or not part.get("is_inner"))
        own = {text for part in parts if (text := part["file"] if column == "_file" else part["sheet"])}
        if not (doubtful := {text for text in own if not is_plain(text, known)}):
            continue
        if table.sender == column:
            public += doubtful
        elif "parts" in file:
            public += doubtful.intersection(of_many(column))
    if table.origin and (made_from := table.column(table.origin[0]).raw_name) in file["headers"]:
        public += (text for text in of_many(made_from) if text and not is_plain(text, known))
    own_names = [raw_name for raw_name in raw_cells(table, name_columns(table)) if raw_name in file["headers"]]
    return sorted(each for each in public if not has_a_name_from(db, each, raw, own_names))


def has_a_name_from(db: DuckDBPyConnection, text: str, rows: str, columns: Sequence[str]) -> bool:
    """Says whether it has two words of one person's name, as `Mary Banda and others` does."""
    if not columns or len(words := strange_words(text, ())) < 2:
        return False
    full = f"lower(concat_ws(' ', {names(columns)}))"
    has = " OR ".join(f"contains({full}, {literal(word.lower())})" for word in words)
    found = db.execute(f"SELECT DISTINCT {full} FROM {rows} WHERE {has}").fetchall()
    return any(pairs_in(text) & pairs_in(each, adjacent=False) for (each,) in found)
