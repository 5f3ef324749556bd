"""Which dialect a database's URL calls for."""

import re
from pathlib import Path

from pipeline.errors import UsageError
from pipeline.fetching.databases.dialects import Dialect, MySql, Sqlite, SqlServer
from pipeline.fetching.databases.postgres import Postgres
from pipeline.model.settings.fetch import FetchSettings

DIALECTS: dict[str, type[Dialect]] = {"postgres": Postgres, "postgresql": Postgres, "mysql": MySql, "mariadb": MySql}
DIALECTS |= {"mssql": SqlServer, "sqlite": Sqlite}


def dialect_for(address: str, options: FetchSettings, home: Path) -> Dialect:
    if not (dialect := DIALECTS.get(re.split("[+:]", address)[0])):
        raise UsageError("A database's URL starts with postgresql://, mysql://, mssql:// or sqlite:///.")
    return dialect(address, options, home)
