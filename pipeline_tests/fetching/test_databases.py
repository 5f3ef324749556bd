"""From PostgreSQL, MariaDB and SQLite themselves. SQL Server cannot be started here, so only its SQL is checked."""

from contextlib import suppress
from types import SimpleNamespace

import pyarrow.parquet as pq
import pytest
import sqlalchemy as sa
import sqlglot

from pipeline.engine.database import connect_in_memory, one_row
from pipeline.fetching import fetch
from pipeline.fetching.databases.dialects import SqlServer
from pipeline.model.settings.fetch import FetchSettings
from pipeline.store.exchanges.fetches import fetched_deliveries
from pipeline_tests.fetching import servers
from pipeline_tests.fetching.clinic import ORIGIN, SOURCE, brought, files_with, only, ran, refusal, set_up, weights
from pipeline_tests.kit import free_port, ledger

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("tables_only")]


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


def test_only_what_differs_comes_whatever_its_version(bench, db):
    set_up(bench, ORIGIN, mode="merge")
    db.add("P8", "2050-01-01 00:00:00")
    brought(bench)
    assert brought(bench) == []
    db.add("P3", "2020-01-02 09:30:00")
    db.add("P0", None)
    (folder,) = brought(bench)
    assert ids_in([folder]) == ["P0", "P3"] and not (folder / "visits.parquet").exists()
    db.do("UPDATE people SET kg = '61' WHERE patient_id = 'P1'", "DELETE FROM people WHERE patient_id = 'P2'")
    (folder,) = brought(bench)
    rows = pq.read_table(folder / "people.parquet", columns=["patient_id", "kg", "healthpipe_gone"]).to_pylist()
    assert [tuple(row.values()) for row in rows] == [("P2", None, "true"), ("P1", "61", None)]
    assert brought(bench) == [] and len(list(bench.home.lake.glob("own/fetched/hashes/*"))) == 2
    for path in bench.home.lake.glob("own/fetched/hashes/*"):
        path.write_text("damaged")
    assert ids_in(brought(bench)) == ["P0", "P1", "P3", "P8"]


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
def test_a_group_makes_the_table_come_whole(bench, db):
    set_up(bench, ORIGIN, mode="merge", source=SOURCE.replace("version=", 'merge_by=["name"], version='))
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


@only("mysql")
def test_mysql_gives_its_values_as_it_shows_them(bench, db):
    db.do(
        "DROP TABLE people",
        """CREATE TABLE people (patient_id binary(16), stamp timestamp NULL, edited datetime, bits bit(8),
           kg decimal(4, 1), code int(5) zerofill, span time)""",
        "SET time_zone = '+03:00'",
        "SET GLOBAL time_zone = '+03:00'",
    )
    set_up(bench, ORIGIN, mode="merge")
    time = "2026-04-01 01:30:00"
    try:
        for key in ("00ff" * 8, "41" * 16):  # The second comes by its hash.
            db.do(f"INSERT INTO people VALUES (x'{key}', '{time}', '{time}', 49, 250.0, 42, '838:59:59')")
            (row,) = pq.read_table(brought(bench)[0] / "people.parquet").to_pylist()
            assert list(row.values()) == [key, time, time, "49", "250.0", "00042", "838:59:59", None]
    finally:
        db.do("SET GLOBAL time_zone = 'SYSTEM'")


@only("postgresql")
@pytest.mark.parametrize("is_old", [False, True])
def test_postgresql_sees_a_change_of_sign_or_of_json_by_either_hash(bench, db, monkeypatch, is_old):
    monkeypatch.setattr("pipeline.fetching.databases.postgres.Postgres._is_before_14", is_old)
    db.do(
        "DROP TABLE people",
        "CREATE TABLE people AS SELECT n AS patient_id, '{}'::json AS name, 5.0 AS kg FROM generate_series(1, 3) n",
    )
    set_up(bench, ORIGIN, mode="merge")
    brought(bench)
    db.do("UPDATE people SET kg = -kg WHERE patient_id = 1", "UPDATE people SET name = '[]' WHERE patient_id = 3")
    assert ids_in(brought(bench)) == ["1", "3"]


@only("postgresql")
def test_a_foreign_table_comes_and_an_offset_may_have_seconds(bench, db):
    url = sa.make_url(db.url)
    db.do(
        "CREATE EXTENSION postgres_fdw",
        "CREATE SERVER here FOREIGN DATA WRAPPER postgres_fdw "
        f"OPTIONS (host '127.0.0.1', port '{url.port}', dbname 'postgres')",
        f"CREATE USER MAPPING FOR test SERVER here OPTIONS (user 'test', password '{url.password}')",
        "ALTER TABLE visits RENAME TO obs",
        "CREATE FOREIGN TABLE visits (visit_id text, patient_id text) SERVER here OPTIONS (table_name 'obs')",
        "ALTER TABLE people ALTER edited TYPE timestamptz",
        "UPDATE people SET edited = '1960-01-01 00:44:30+00' WHERE patient_id = 'P1'",
        "ALTER ROLE test SET TimeZone = 'Africa/Monrovia'",
    )
    set_up(bench, ORIGIN)
    try:
        assert ledger(*ran(bench)) == {"people": (2, 2, 0, 0), "visits": (1, 1, 0, 0)}
    finally:
        db.do("DROP EXTENSION postgres_fdw CASCADE", "ALTER ROLE test RESET TimeZone")
    assert bench.column("SELECT edited FROM own_raw.people WHERE kg = '60'") == ["1960-01-01 00:00:00-00:44:30"]
    assert bench.sql("SELECT edited::VARCHAR, edited_day::VARCHAR FROM own_clean.people WHERE kg = 60") == [
        ("1960-01-01 00:44:30", "1960-01-01")
    ]


def test_a_span_of_time_is_not_taken_for_an_offset_with_seconds():
    with connect_in_memory() as db:
        assert one_row(db, "SELECT hp_timestamp('2026-03-01 08:00:00-09:30:00', false, NULL::INTEGER)") == (None,)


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
    server, column = SqlServer(url, FetchSettings(**{"from": url}), bench.root), "last ]edit"
    query = server.only("SELECT * FROM people", server.row_hash("", [column]), [1])
    assert {each.name for each in sqlglot.parse_one(query, "tsql").find_all(sqlglot.exp.Column)} == {column}
    assert server.engine().dialect.driver == "pymssql" and servers.PASSWORD not in server.where


def test_a_real_of_sql_server_is_not_widened(bench):
    """SQLite stands in, and gives the double that pymssql makes of the REAL 36.6."""
    server = SqlServer("mssql://127.0.0.1/clinic", FetchSettings(**{"from": "x"}), bench.root)
    with sa.create_engine("sqlite://").connect() as stand_in:

        def answer(query, **options):
            return stand_in.exec_driver_sql("SELECT 1" if "describe_first_result_set" in query else query)

        server.db = SimpleNamespace(exec_driver_sql=answer)
        (block,) = server.rows("SELECT 36.599998474121094 AS a_real, 1234567.125 AS a_float").blocks
    assert [column.to_pylist() for column in block] == [["36.6"], ["1234567.125"]]
