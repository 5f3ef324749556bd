"""From PostgreSQL, MariaDB and SQLite themselves. SQL Server cannot be started here, so only its SQL is checked."""

from contextlib import suppress
from types import SimpleNamespace

import pyarrow.parquet as pq
import pytest
import sqlalchemy as sa
import sqlglot

from pipeline.fetching import fetch
from pipeline.fetching.databases.dialects import SqlServer
from pipeline.store.fetches import fetched_deliveries
from pipeline_tests.fetching import servers
from pipeline_tests.fetching.clinic import SOURCE, brought, files_with, in_sqlite, ran, refusal, set_up, weights
from pipeline_tests.kit import free_port, ledger

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("tables_only")]
DRIVERS = {"postgresql": "postgresql+psycopg", "mysql": "mysql+pymysql", "sqlite": "sqlite"}
ORIGIN = "env:CLINIC_DB"


@pytest.fixture(scope="module")
def postgresql():
    with servers.postgresql() as url:
        yield url


@pytest.fixture(scope="module")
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
        "DROP TABLE IF EXISTS people",
        "DROP TABLE IF EXISTS visits",
        f"CREATE TABLE people (patient_id varchar(20), name text, kg varchar(20), edited {time})",
        "CREATE TABLE visits (visit_id varchar(20), patient_id varchar(20))",
        "INSERT INTO visits VALUES ('v1', 'P1')",
    )
    add("P1", "2026-01-01 10:00:00", "60")
    add("P2", "2026-01-02 10:00:00", "70")
    return SimpleNamespace(kind=kind, url=url, do=do, add=add, engine=engine)


def only(*kinds):
    return pytest.mark.parametrize("db", kinds, indirect=True)


def ids_in(folders):
    (folder,) = folders
    return sorted(pq.read_table(folder / "people.parquet")["patient_id"].to_pylist())


def test_tables_come_by_name_and_a_wrong_value_is_a_finding(bench, db):
    odd = 'Sjæl "x", 50% \\"\n\\.\n' + "a,b,c,d\n" * 300 + "end"
    db.do("UPDATE people SET name = :odd WHERE patient_id = 'P1'", odd=odd)
    db.add("P3", "2026-01-01 09:00:00", "heavy")
    set_up(bench, ORIGIN)
    (outcome,) = ran(bench)
    assert ledger(outcome) == {"people": (3, 2, 1, 0), "visits": (1, 1, 0, 0)}
    assert bench.sql("SELECT name, edited::VARCHAR FROM own_raw.people WHERE kg = '60'") == [
        (odd, "2026-01-01 10:00:00")
    ]
    assert brought(bench) == []
    db.do("UPDATE people SET kg = kg WHERE patient_id = 'P2'")  # PostgreSQL moves the row.
    assert brought(bench) == []
    db.do("DELETE FROM people WHERE patient_id = 'P2'")
    assert ids_in(brought(bench)) == ["P1", "P3"]
    assert files_with(bench, servers.PASSWORD) == []
    where = {record.where for record in fetched_deliveries(bench.home, "own").values()}
    assert where == {db.url.replace(f"test:{servers.PASSWORD}@", "")}


def test_a_query_is_sent_as_it_is_written(bench, db):
    query = "SELECT * FROM people WHERE name LIKE 'Some%' AND name <> ':x' AND kg = '70' -- only these"
    set_up(bench, ORIGIN, mode="merge", **{"queries.people": query})
    assert ids_in(brought(bench)) == ["P2"]
    assert brought(bench) == []


def test_only_what_changed_comes_with_what_committed_late(bench, db):
    set_up(bench, ORIGIN, mode="merge")
    ran(bench)
    assert brought(bench) == []
    db.add("P3", "2026-01-02 09:30:00")  # Older than the newest that was seen, and within the hour.
    (folder,) = brought(bench)
    assert ids_in([folder]) == ["P2", "P3"] and not (folder / "visits.parquet").exists()
    assert brought(bench) == []
    db.do("UPDATE people SET kg = '61', edited = '2026-02-01 00:00:00' WHERE patient_id = 'P1'")
    ran(bench)
    assert weights(bench) == {"P1": 61, "P2": 70, "P3": 1}
    assert brought(bench) == []
    db.add("P4", "2026-02-01 00:00:00")
    assert ids_in(brought(bench)) == ["P1", "P4"]


def test_a_version_in_the_future_or_none_hides_no_change(bench, db):
    db.add("P8", "2099-01-01 00:00:00")
    set_up(bench, ORIGIN, mode="merge", overlap_minutes=0)
    brought(bench)
    db.add("P3", "2026-03-01 00:00:00")
    db.add("P9", {"postgresql": "-infinity", "mysql": "0000-00-00", "sqlite": "last week"}[db.kind])
    db.add("P0", None)
    assert ids_in(brought(bench)) == ["P0", "P2", "P3", "P8", "P9"]
    assert brought(bench) == []


def test_all_tables_are_as_of_one_moment(bench, db):
    def write_meanwhile(message):
        if message.startswith("fetch people"):
            db.add("P3", None)
            db.do("INSERT INTO visits VALUES ('v3', 'P3')")

    set_up(bench, ORIGIN)
    (folder,) = brought(bench, say=write_meanwhile)
    assert len(db.do("SELECT * FROM visits")) == 2 and pq.read_table(folder / "visits.parquet").num_rows == 1


def test_a_query_cannot_write(bench, db):
    set_up(bench, ORIGIN, **{"queries.visits": "DELETE FROM visits RETURNING *"})
    assert refusal(bench).startswith("The table visits has a query that")
    assert len(db.do("SELECT * FROM visits")) == 1


def test_a_missing_table_or_column_is_named_and_loses_no_place(bench, db):
    set_up(bench, ORIGIN, mode="merge", **{"queries.visits": "SELECT nothing FROM visits"})
    assert "The table visits names a table or a column that is not there" in refusal(bench)
    set_up(bench, ORIGIN, mode="merge")
    assert ids_in(brought(bench)) == ["P1", "P2"]
    db.do("DROP TABLE people")
    assert "has no table people" in refusal(bench)


@only("postgresql", "mysql")
def test_a_wrong_password_is_not_shown(bench, db, monkeypatch):
    monkeypatch.setenv("CLINIC_DB", db.url.replace(servers.PASSWORD, "zq-wrong"))
    set_up(bench, ORIGIN)
    assert "refused the user or the password" in refusal(bench) and files_with(bench, "zq-wrong") == []
    monkeypatch.setenv("CLINIC_PASSWORD", servers.PASSWORD)
    set_up(bench, ORIGIN, password="env:CLINIC_PASSWORD")
    assert ids_in(brought(bench)) == ["P1", "P2"]


@only("postgresql")
def test_an_error_half_way_leaves_nothing_and_quotes_no_value(bench, db):
    db.do("INSERT INTO people SELECT 'Q' || n, repeat('x', 500), '1' FROM generate_series(1, 20000) n")
    db.add("P3", None, "Zqbanda")
    set_up(bench, ORIGIN, **{"queries.people": "SELECT patient_id, name, kg::int, edited FROM people"})
    assert refusal(bench) == "The table people could not be read to the end (the database's error 22P02)."
    set_up(bench, ORIGIN)
    assert len(ids_in(brought(bench))) == 20_003


@only("postgresql", "mysql")
def test_a_connection_that_is_cut_leaves_nothing(bench, db):
    others, end = {
        "postgresql": (
            "SELECT pid FROM pg_stat_activity WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()",
            "SELECT pg_terminate_backend({}, 5000)",
        ),
        "mysql": ("SELECT id FROM information_schema.processlist WHERE id <> connection_id()", "KILL {}"),
    }[db.kind]

    def cut(message):
        for (id,) in db.do(others):
            with suppress(sa.exc.OperationalError):  # One of the test's own may just have ended.
                db.do(end.format(id))

    set_up(bench, ORIGIN)
    assert "could not be read to the end" in str(fetch(bench.home, bench.source, cut).error)
    assert list(bench.home.inbox("own").iterdir()) == []


@only("postgresql", "mysql")
def test_the_databases_own_types_are_read_as_they_are_meant(bench, db):
    source = """
        source = Source("own", mode="merge", tables=[Table("people", key=["id"], version="edited", columns=[
            Integer("id"), Boolean("ok"), Number("tiny"), Number("exact"), Date("day"), Timestamp("edited")])])
    """
    flag, time = {"postgresql": ("boolean", "timestamptz"), "mysql": ("bit(1)", "timestamp(1)")}[db.kind]
    db.do(
        "DROP TABLE people",
        f"CREATE TABLE people (id bigint, ok {flag}, tiny float8, exact decimal(9, 3), day date, edited {time})",
        "SET TIME ZONE -2" if db.kind == "postgresql" else "SET time_zone = '-02:00'",
        "INSERT INTO people VALUES (9007199254740993, true, 1e-7, 1.250, '2026-03-04', '2026-03-04 01:02:03.5')",
    )
    set_up(bench, ORIGIN, mode="merge", source=source)
    ran(bench)
    assert bench.sql("SELECT id, ok, tiny, exact, day::VARCHAR, edited::VARCHAR FROM own_clean.people") == [
        (9007199254740993, True, 1e-7, 1.25, "2026-03-04", "2026-03-04 03:02:03.5")
    ]
    assert brought(bench) == []


@only("postgresql")
def test_a_schema_and_a_name_with_signs_stay_names(bench, db):
    db.do('CREATE SCHEMA "a ""b%"', 'CREATE VIEW "a ""b%"."People" AS SELECT \'P7\' patient_id')
    set_up(bench, ORIGIN, schema='a "b%')
    assert ids_in(brought(bench)) == ["P7"]


@only("sqlite")
@pytest.mark.parametrize(
    "change", [('Timestamp("edited")', 'Integer("edited")'), ("version=", 'merge_by=["name"], version=')]
)
def test_a_counter_or_a_group_makes_the_table_come_whole(bench, db, change):
    set_up(bench, ORIGIN, mode="merge", source=SOURCE.replace(*change))
    brought(bench)
    db.add("P3", "2026-05-01 00:00:00")
    assert ids_in(brought(bench)) == ["P1", "P2", "P3"]


@only("sqlite")
def test_a_late_row_does_not_replace_its_period(bench, db):
    set_up(
        bench,
        ORIGIN,
        mode="periods",
        source=SOURCE.replace("version=", 'period="edited", sender="patient_id", version='),
    )
    brought(bench)
    db.add("P3", "2026-01-20 00:00:00")
    assert ids_in(brought(bench)) == ["P1", "P2", "P3"]


@only("postgresql")
def test_a_version_that_is_text_there_makes_the_table_come_whole(bench, db):
    db.do("ALTER TABLE people ALTER edited TYPE text")
    set_up(bench, ORIGIN, mode="merge")
    brought(bench)
    db.add("P3", "1 May 2026")
    assert ids_in(brought(bench)) == ["P1", "P2", "P3"]


@only("sqlite")
def test_a_row_that_changes_back_is_merged(bench, db):
    set_up(bench, ORIGIN, mode="merge", source=SOURCE.replace('version="edited", ', ""))
    for kg in ("60", "61", "60"):
        db.do("UPDATE people SET kg = :kg WHERE patient_id = 'P1'", kg=kg)
        ran(bench)
    assert weights(bench)["P1"] == 60


@only("sqlite")
def test_a_whole_table_is_not_appended(bench, db):
    set_up(bench, ORIGIN, mode="append")
    assert "would repeat its rows" in refusal(bench)


def test_a_missing_sqlite_file_is_not_made(bench):
    set_up(bench, "sqlite:///absent.db")
    assert "does not exist" in refusal(bench) and not (bench.home.root / "absent.db").exists()


def test_sql_server_is_given_sql_of_its_own(bench):
    url = f"mssql://test:{servers.PASSWORD}@127.0.0.1:{free_port()}/clinic"
    server = SqlServer(SimpleNamespace(address=url, given=lambda setting: None))
    query = server.changed_since("SELECT * FROM people", "last ]edit", "2026-01-01T10:00:00")
    assert {column.name for column in sqlglot.parse_one(query, "tsql").find_all(sqlglot.exp.Column)} == {"last ]edit"}
    assert server.engine().dialect.driver == "pymssql" and servers.PASSWORD not in server.where
