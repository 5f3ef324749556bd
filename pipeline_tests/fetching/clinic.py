"""A small source, and ways to fetch it."""

import json
import sqlite3
from contextlib import closing

import pytest

from pipeline.fetching import fetch, not_yet_run
from pipeline.sources import find_source
from pipeline_tests.kit import contents

SOURCE = """
    people = Table("people", key=["patient_id"], version="edited", columns=[
        Code("patient_id"), Text("name", identifying=True), Number("kg"), Timestamp("edited")])
    visits = Table("visits", key=["visit_id"], optional=True, columns=[Code("visit_id"), Code("patient_id")],
        rules=[References("known", "patient_id", to="people")])
    source = Source("own", tables=[people, visits], hold_above=1)
"""
HEADER = "patient_id,name,kg,edited\n"
ADA, BO = "P100001,Ada Phiri,60,2026-01-01 10:00:00\n", "P100002,Bo Tembo,70,2026-01-02 10:00:00\n"
ORIGIN = "env:CLINIC_DB"


def only(*kinds):
    return pytest.mark.parametrize("db", kinds, indirect=True)


def set_up(bench, origin, *, mode="snapshot", source=SOURCE, name="own", general="settle_seconds = 0", **options):
    """Declares the source, unless it is built in, and says where it comes from."""
    lines = (
        f"{key} = {json.dumps(value if isinstance(value, int) else str(value))}"
        for key, value in {"from": origin, **options}.items()
    )
    bench.settings("\n".join([general, f"[{name}]", f'mode = "{mode}"', f"[{name}.fetch]", *lines]))
    bench.source = bench.declare(source) if source and name == "own" else find_source(bench.home, name)


def brought(bench, **options):
    """The folders of a fetch that went well."""
    haul = fetch(bench.home, bench.source, **options)
    assert not haul.error, haul.error
    return [bench.home.inbox(bench.source.name) / each.delivery for each in haul.deliveries]


def ran(bench):
    """Fetches, and returns the outcome of each new batch."""
    brought(bench)
    return [bench.run_unattended(bench.source, batch) for batch in not_yet_run(bench.home, bench.source)]


def refusal(bench):
    """Of a fetch that must leave nothing."""
    inbox = bench.home.inbox(bench.source.name)
    before, haul = sorted(inbox.rglob("*")), fetch(bench.home, bench.source)
    assert haul.error and not haul.deliveries and sorted(inbox.rglob("*")) == before
    return str(haul.error)


def weights(bench):
    return dict(bench.sql("SELECT patient_id, kg FROM own_clean.people"))


def files_with(bench, text):
    return [str(path) for path, content in contents(bench.home.root).items() if text.encode() in content]


def in_sqlite(bench, script):
    with closing(sqlite3.connect(bench.root / "clinic.db")) as db:
        db.executescript(script)
    return f"sqlite:///{bench.root / 'clinic.db'}"
