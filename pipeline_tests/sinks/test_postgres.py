"""Against a real PostgreSQL server, started here on loopback."""

import os
import re
import shutil
import subprocess
import tempfile
from datetime import date, datetime
from pathlib import Path

import pytest

from pipeline import Boolean, Date, Number, Source, Table, Text, Timestamp
from pipeline.deciding.batches import undo_batch
from pipeline.deciding.recording import Signature
from pipeline.erasure import erase
from pipeline.errors import HealthpipeError, StepError
from pipeline.sinks import postgres
from pipeline_tests.batches.test_merge import Clinic
from pipeline_tests.kit import free_port, program
from pipeline_tests.privacy.clinic import HER_ID, HERS, with_her_once
from pipeline_tests.sinks.test_files import run_export

pytestmark = pytest.mark.slow

psycopg = pytest.importorskip("psycopg", reason="the postgres extra is not installed")

A = Table("a", columns=[Text("order"), Date("day"), Timestamp("at"), Number("x"), Boolean("ok")])
SOURCE = Source("s", tables=[A, Table("b", columns=[Text("v")])])
HEADER = "order,day,at,x,ok\n"
BOTH = 'SELECT (SELECT min("order") FROM s_clean.a), (SELECT min(v) FROM s_clean.b)'


@pytest.fixture(scope="module")
def server():
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    tools = Path(debian[-1] if debian else program("initdb")).resolve().parent
    user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root.
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)

        def run(tool, *words):
            subprocess.run(
                [tools / tool, "-D", f"{folder}/db", *words],
                user=user,
                cwd=folder,
                check=True,
                stdout=subprocess.DEVNULL,
            )

        port = free_port()
        run("initdb", "-U", "test", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync")
        run("pg_ctl", "-w", "-l", f"{folder}/log", "-o", f"-h 127.0.0.1 -p {port} -k {folder}", "start")
        yield f"postgresql://test@127.0.0.1:{port}/postgres"
        run("pg_ctl", "-m", "immediate", "stop")


@pytest.fixture
def dashboard(server):
    with psycopg.connect(server, autocommit=True, options="-c statement_timeout=20s") as connection:
        connection.execute("DROP SCHEMA IF EXISTS s_clean CASCADE")
        yield connection


def test_values_and_types_arrive(bench, server, dashboard):
    bench.run(
        SOURCE, a=HEADER + '"Sjælland ""x"",\n\\.",2026-01-02,2026-01-02T03:04:05+01:00,0.1,yes\nb,,,,\n', b="v\n"
    )
    run_export(bench, SOURCE, to=server)
    assert dashboard.execute('SELECT "order", day, at, x, ok FROM s_clean.a ORDER BY _row').fetchall() == [
        ('Sjælland "x",\n\\.', date(2026, 1, 2), datetime(2026, 1, 2, 2, 4, 5), 0.1, True),
        ("b", None, None, None, None),
    ]


def test_a_dashboard_never_sees_half_and_keeps_its_views(bench, server, dashboard, monkeypatch):
    bench.run(SOURCE, a=HEADER + "old,,,,\n", b="v\nold\n")
    run_export(bench, SOURCE, to=server)
    dashboard.execute(f"CREATE VIEW s_clean.tile (a, b) AS {BOTH}")
    bench.run(SOURCE, a=HEADER + "new,,,,\n", b="v\nnew\n")
    seen, replace = [], postgres._bring_up_to_date

    def replace_and_look(*arguments):
        replace(*arguments)
        seen.append(dashboard.execute(BOTH).fetchone())

    monkeypatch.setattr(postgres, "_bring_up_to_date", replace_and_look)
    dashboard.execute("ALTER TABLE s_clean.b ADD CHECK (v <> 'new')")
    with pytest.raises(StepError, match="changed nothing"):
        run_export(bench, SOURCE, to=server)
    dashboard.execute("ALTER TABLE s_clean.b DROP CONSTRAINT b_v_check")
    run_export(bench, SOURCE, to=server)
    assert seen == [("old", "old")] * 3
    assert dashboard.execute("SELECT * FROM s_clean.tile").fetchone() == ("new", "new")


@pytest.mark.parametrize("password", ["hunter2", "hunter2%zz"])
def test_a_password_stays_out_of_errors(bench, password):
    bench.run(SOURCE, a=HEADER, b="v\n")
    with pytest.raises(HealthpipeError) as failure:
        run_export(bench, SOURCE, to=f"postgresql://test:{password}@127.0.0.1:{free_port()}/none")
    assert "hunter2" not in str(failure.value)


def test_a_de_identified_export_brings_its_manifest(bench, server, dashboard):
    bench.run(SOURCE, a=HEADER + "Ada,2026-01-02,,0.5,yes\n", b="v\n")
    run_export(bench, SOURCE, to=server, deidentify=True, **{"for": "uni"})
    assert dashboard.execute("SELECT * FROM s_clean.a").fetchall() == [(0.5, True)]
    assert dashboard.execute("SELECT manifest::json->>'for' FROM s_export.manifest").fetchall() == [("uni",)]


def test_in_mode_merge_only_what_changed_is_sent(bench, server, dashboard):
    def exported():
        run_export(bench, clinic.source, to=server)
        for table in ("own_clean.people", "own_clean.visits", "own_gold.towns"):
            assert sorted(dashboard.execute(f"SELECT * FROM {table}").fetchall()) == sorted(bench.sql(f"FROM {table}"))
        # xmin is the transaction that wrote a row.
        return dict(dashboard.execute("SELECT id, xmin::text FROM own_clean.people").fetchall())

    clinic = Clinic(bench)
    clinic.night("a,1,,Hill", "b,1,,Hill", "c,1,,Bay", visits=["x,d,1"])
    first = exported()
    clinic.night("b,2,,Lake", "c,2,D,")
    clinic.night("d,1,,Lake", "b,1,,Cove")
    second = exported()
    assert {id: written == first.get(id) for id, written in second.items()} == {"a": True, "b": False, "d": False}
    assert exported() == second
    dashboard.execute("DELETE FROM own_clean.people WHERE id = 'a'")
    assert exported().keys() == second.keys()
    undo_batch(bench.home, "own", "n2", Signature())
    assert exported().keys() == {*"abcd"}


def test_long_names_are_exported_again_and_kept_apart(bench, server, dashboard):
    long = "x" * 63
    columns = [Text(f"{long}_1"), Text(f"{long}_2")]
    source = Source("s", tables=[Table(f"{long}_{end}", files=[end], columns=columns) for end in "ab"])
    bench.run(source, **{end: f"{long}_1,{long}_2\n{end}1,{end}2" for end in "ab"})
    for _ in range(2):
        assert len(run_export(bench, source, to=server).notes) == 2
    tables = dashboard.execute("SELECT tablename FROM pg_tables WHERE schemaname = 's_clean'").fetchall()
    rows = [dashboard.execute(f'SELECT * FROM s_clean."{table}"').fetchone()[:2] for (table,) in tables]
    assert sorted(rows) == [("a1", "a2"), ("b1", "b2")]


def test_a_new_column_gives_up_behind_an_idle_reader_and_retries(bench, server, dashboard, monkeypatch):
    narrow, wide = (Source("s", tables=[Table("b", columns=[*map(Text, names)])]) for names in ("v", "vw"))
    bench.run(narrow, b="v\nold")
    run_export(bench, narrow, to=server)
    bench.run(wide, batch="b2", b="v,w\nnew,more")
    monkeypatch.setattr(postgres, "LOCK_SECONDS", 0.1)
    with psycopg.connect(server) as idle:
        idle.execute("SELECT * FROM s_clean.b")
        seen = []
        monkeypatch.setattr(
            "tenacity.nap.time.sleep", lambda _: seen.extend(dashboard.execute("SELECT v FROM s_clean.b"))
        )
        with pytest.raises(StepError, match="another session holds a lock"):
            run_export(bench, wide, to=server)
        assert seen == [("old",)] * 4
        monkeypatch.setattr("tenacity.nap.time.sleep", lambda _: idle.commit())
        run_export(bench, wide, to=server)
    assert dashboard.execute("SELECT v, w FROM s_clean.b").fetchall() == [("new", "more")]


def test_views_and_their_grants_survive_a_change_of_type(bench, server, dashboard):
    text, number = (Source("s", tables=[Table("b", columns=[kind("v")])]) for kind in (Text, Number))
    bench.run(text, b="v\n1")
    run_export(bench, text, to=server)
    dashboard.execute("""
        CREATE VIEW s_clean.tile AS SELECT v FROM s_clean.b; GRANT SELECT ON s_clean.tile TO pg_monitor;
        CREATE MATERIALIZED VIEW s_clean.above AS SELECT v FROM s_clean.tile;
        CREATE VIEW s_clean.loud AS SELECT upper(v) FROM s_clean.b
    """)
    bench.run(number, batch="b2", b="v\n2.5")
    with pytest.raises(StepError, match=r"the view s_clean\.loud does not work with the new type of v"):
        run_export(bench, number, to=server)
    assert dashboard.execute("SELECT * FROM s_clean.loud").fetchall() == [("1",)]
    dashboard.execute("DROP VIEW s_clean.loud")
    run_export(bench, number, to=server)
    query = "SELECT v, has_table_privilege('pg_monitor', 's_clean.tile', 'SELECT') FROM s_clean.above"
    assert dashboard.execute(query).fetchall() == [(2.5, True)]


def test_an_erased_person_leaves_the_database(bench, server, dashboard):
    def dump():
        tables = "SELECT table_schema, table_name FROM information_schema.tables WHERE table_schema LIKE 'own%'"
        return repr(
            [dashboard.execute(f'TABLE "{s}"."{t}"').fetchall() for s, t in dashboard.execute(tables).fetchall()]
        )

    for layer in ("clean", "gold", "raw", "quarantine", "history"):
        dashboard.execute(f"DROP SCHEMA IF EXISTS own_{layer} CASCADE")
    bench.settings(f'[own.sinks.db]\nto = "{server}"\ntables = ["clean.*", "gold.*", "quarantine.*", "history.*"]')
    with_her_once(bench)
    assert re.search(HERS, dump())
    erase(bench.home, "own", HER_ID, "Grace", "asked")
    assert "Ada Phiri" in dump() and not re.search(HERS, dump(), re.IGNORECASE)
    for layer in ("clean", "gold", "quarantine", "history"):
        dashboard.execute(f"DROP SCHEMA own_{layer} CASCADE")
