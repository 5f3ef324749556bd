"""Apprise against a receiver on loopback."""

import socket

import pytest

from pipeline.errors import DeliveryError
from pipeline.report import alerts
from pipeline_tests.kit import free_port
from pipeline_tests.orchestration.operator import Dagster

pytestmark = pytest.mark.slow

SOURCE = """
    source = Source("own", tables=[Table("people", columns=[Text("name", identifying=True), Date("born")])])
"""


def test_a_held_or_failed_batch_sends_one_message_without_patient_data(bench, receiver):
    source = bench.declare(SOURCE)
    bench.settings(receiver.setting)
    bench.run(source, batch="good", people="name,born\nAda,1970-01-01")
    assert receiver.messages == []
    bench.run(source, batch="bad", people="name,born\nAda,1970-13-45")
    bench.run(source, bench.root / "deliveries" / "bad", batch="bad")
    with pytest.raises(DeliveryError):
        bench.run(source, batch="broken", people="name,born\nAda Lovelace,01/02/1970")
    assert [message["title"] for message in receiver.messages] == [
        "healthpipe: own batch bad is held",
        "healthpipe: own batch broken is failed",
    ]
    assert all(
        "http://127.0.0.1:3000/assets/own/audit/published?" in message["message"] for message in receiver.messages
    )
    assert "Ada" not in str(receiver.messages) and "1970" not in str(receiver.messages)


def test_a_receiver_that_is_down_costs_the_run_nothing(bench):
    bench.settings(f'alerts = "json://user:secret@127.0.0.1:{free_port()}"')
    assert bench.run(bench.declare(SOURCE), people="name,born\nAda,never")["status"] == "held"
    (log,) = (path.read_text() for path in bench.home.root.glob("reports/own/b1/logs/*"))
    assert "The alert was not sent" in log and "secret" not in log


def test_a_broken_or_silent_receiver_neither_repeats_nor_delays_the_others(bench, receiver, monkeypatch):
    monkeypatch.setattr(alerts, "SECONDS_BEFORE_RETRY", 0)
    monkeypatch.setattr(alerts, "SECONDS_FOR_ALL", 3)
    source = bench.declare(SOURCE)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        ports = (silent.getsockname()[1], free_port(), receiver.server_port)
        bench.settings(f"alerts = {[f'json://127.0.0.1:{port}?rto=600' for port in ports]}")
        for _ in range(2):
            bench.run(source, people="name,born\nAda,never")
    assert len(receiver.messages) == 1
    logs = [path.read_text() for path in bench.home.root.glob("reports/own/b1/logs/*")]
    assert [("entry 1" in log and "too slow" in log, "entry 2" in log) for log in logs] == [(True, True)] * 2


def test_an_overdue_source_is_stale_and_alerts_once(bench, receiver):
    source = bench.declare(SOURCE)
    bench.settings(receiver.setting + "[own]\ndue_every_days = 7")
    bench.run(source, people="name,born\nAda,1970-01-01")
    assert "stale" not in bench.cli("status").stdout

    bench.settings(receiver.setting + "[own]\ndue_every_days = 0.000001")
    assert "Source own is stale" in bench.cli("status").stdout
    with Dagster(bench, source) as dagster:
        for _ in range(2):
            dagster.tick()
        assert dagster.colours() == {"published fresh": "amber"}
    assert [message["title"] for message in receiver.messages] == ["healthpipe: own is overdue"]
    bench.settings("[own]\ndue_every_days = 7")
    assert bench.json("run", "own", bench.root / "deliveries" / "b1")["status"] == "published"


def test_a_held_batch_does_not_make_a_punctual_source_look_stale(bench):
    source = bench.declare(SOURCE)
    bench.settings("[own]\ndue_every_days = 7")
    (delivery := bench.root / "people.csv").write_text("name,born\nAda,never")
    assert bench.json("run", "own", delivery, expect=1)["status"] == "held"
    with Dagster(bench, source) as dagster:
        dagster.tick()
        assert dagster.said("published fresh").passed
