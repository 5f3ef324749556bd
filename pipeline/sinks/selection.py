"""Which published tables an export takes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

import pyarrow as pa
from duckdb import DuckDBPyConnection

from pipeline.engine.database import one_row
from pipeline.errors import UsageError, suggest
from pipeline.model.declaration.source import Source
from pipeline.sqltext import name
from pipeline.store.disk.home import Home
from pipeline.store.lake.published import read_published, read_shown
from pipeline.store.tables.scans import Scans
from pipeline.store.tables.sql import union_of
from pipeline.store.views.warehouse import audit_query

AUDIT = ("audit.ledger", "audit.findings", "audit.senders", "audit.reporting")
"""An export has the source's own rows of these."""


@dataclass(frozen=True)
class Selected:
    name: str
    """`layer.table`"""
    query: str

    def count(self, db: DuckDBPyConnection) -> int:
        return int(one_row(db, f"SELECT count(*) FROM ({self.query})")[0])

    def columns(self, db: DuckDBPyConnection) -> dict[str, str]:
        return {column[0]: column[1] for column in db.execute(f"DESCRIBE {self.query}").fetchall()}

    def with_text(self, db: DuckDBPyConnection, expression: str) -> "Selected":
        """Passes each text column through an expression, in which `{}` stands for the column."""
        columns = (
            f"{expression.replace('{}', name(column))} AS {name(column)}" if type == "VARCHAR" else name(column)
            for column, type in self.columns(db).items()
        )
        return Selected(self.name, f"SELECT {', '.join(columns)} FROM ({self.query})")

    def batches(self, db: DuckDBPyConnection) -> Iterator[pa.RecordBatch]:
        yield from db.sql(self.query).to_arrow_reader(50_000)


class Published:
    """One reading of what readers see, so that an export's tables agree with each other."""

    def __init__(self, home: Home, source: Source) -> None:
        self.home, self.source = home, source
        self.editions = read_shown(home, source.name)
        if not self.editions:
            raise UsageError(f"Nothing of source '{source.name}' is published, so there is nothing to export.")
        self.scans = Scans(home, source.name, self.editions)
        self.roles = dict.fromkeys(AUDIT, "audit") | self.scans.roles

    @property
    def declarations(self) -> list[Source]:
        variants, scopes = self.source.variants, sorted({edition.scope for edition in self.editions})
        return [variants.load(self.home.root, scope) for scope in scopes] if variants else [self.source]

    def table(self, name: str) -> Selected:
        if self.roles[name] != "audit":
            return Selected(name, f"SELECT * FROM {self.scans[name]}")
        if name == "audit.findings":
            return Selected(name, f"SELECT * FROM {union_of([self.scans[table] for table in self.findings])}")
        published = {self.source.name: read_published(self.home, self.source.name)}
        return Selected(name, f"SELECT * FROM ({audit_query(self.home, published, name.partition('.')[2])})")

    @property
    def findings(self) -> list[str]:
        return [table for table, role in self.roles.items() if role == "findings"]

    def select(self, patterns: Sequence[str]) -> list[Selected]:
        """Returns the tables that match the patterns. Without any, those are the kept and derived tables."""
        usual = [table for table in self.scans if self.roles[table] in ("kept", "derived")]
        chosen = [] if patterns else usual
        for pattern in patterns:
            short = pattern.removeprefix(f"{self.source.name}_") if "." in pattern else f"*.{pattern}"
            among = self.roles if short.startswith("audit.") else self.scans.roles if "." in pattern else usual
            matches = [table for table in among if fnmatchcase(table, short) or table == pattern]
            if not matches:
                hint = suggest(pattern, self.roles)
                raise UsageError(f"Source '{self.source.name}' has published no table '{pattern}'; {hint}")
            chosen += matches
        return [self.table(table) for table in dict.fromkeys(chosen)]
