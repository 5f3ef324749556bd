from types import SimpleNamespace

import pytest
import sqlalchemy as sa

from pipeline_tests.fetching import servers
from pipeline_tests.fetching.clinic import in_sqlite

DRIVERS = {"postgresql": "postgresql+psycopg", "mysql": "mysql+pymysql", "sqlite": "sqlite"}


@pytest.fixture(scope="package")
def postgresql():
    with servers.postgresql() as url:
        yield url


@pytest.fixture(scope="package")
def mysql():
    with servers.mariadb() as url:
        yield url


@pytest.fixture
def sqlite(bench):
    return in_sqlite(bench, "PRAGMA journal_mode = WAL")


@pytest.fixture(params=DRIVERS)
def db(request, monkeypatch):
    kind, url = request.param, request.getfixturevalue(request.param)
    monkeypatch.setenv("CLINIC_DB", url)
    engine = sa.create_engine(sa.make_url(url).set(drivername=DRIVERS[kind]), poolclass=sa.NullPool)

    def do(*statements, **values):
        with engine.begin() as connection:
            results = [connection.execute(sa.text(statement), values) for statement in statements]
            return results[-1].all() if results[-1].returns_rows else None

    def add(id, edited, kg="1"):
        do("INSERT INTO people VALUES (:id, 'Somebody', :kg, :edited)", id=id, kg=kg, edited=edited)

    time = "datetime" if kind == "mysql" else "timestamp"
    do(
        *(f"DROP TABLE IF EXISTS {name}" for name in ("people", "visits", "timed", "counted", "bare", "obs", "person")),
        f"CREATE TABLE people (patient_id varchar(20), name text, kg varchar(20), edited {time})",
        "CREATE TABLE visits (visit_id varchar(20), patient_id varchar(20))",
        "INSERT INTO visits VALUES ('v1', 'P1')",
    )
    add("P1", "2026-01-01 10:00:00", "60")
    add("P2", "2026-01-02 10:00:00", "70")
    return SimpleNamespace(kind=kind, url=url, do=do, add=add, engine=engine, time=time)
