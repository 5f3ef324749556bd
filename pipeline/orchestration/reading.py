"""How a team's own assets read what is published."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import dagster as dg
import pandas as pd
from dagster_duckdb import DuckDBResource
from duckdb import DuckDBPyConnection

from pipeline.errors import UsageError
from pipeline.sqltext import name
from pipeline.store.disk.home import Home
from pipeline.store.views import warehouse
from pipeline.store.views.queries import query_frame


def frame_of(home: Home, table: str) -> pd.DataFrame:
    return query_frame(home, f"FROM {'.'.join(map(name, table.split('.')))}")


class Warehouse(DuckDBResource):
    """Each connection has views of what readers see at that moment, in memory, so it takes no lock."""

    database: str = ":memory:"
    home: str

    @contextmanager
    def get_connection(self) -> Iterator[DuckDBPyConnection]:
        with warehouse.connect(Home.locate(Path(self.home)), None) as connection:
            yield connection.execute("SET TimeZone = 'UTC'")


class Tables(dg.ConfigurableIOManager):
    """Loads what readers see of a table, as a frame."""

    home: str

    def load_input(self, context: dg.InputContext) -> pd.DataFrame:
        source, *table = context.asset_key.path
        return frame_of(Home.locate(Path(self.home)), f"{source}_{'.'.join(table)}")

    def handle_output(self, context: dg.OutputContext, obj: object) -> None:
        raise UsageError("healthpipe_tables only reads. To publish a table, declare it as Derived.")
