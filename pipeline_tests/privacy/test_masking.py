import json
import socket

import pytest

from pipeline import Boolean, Code, Date, Derived, Integer, Number, References, Source, Table, Text
from pipeline.engine.privacy.traits import Traits
from pipeline.errors import DeclarationError, DeliveryError, UsageError
from pipeline.model.privacy.masking import safety_of
from pipeline.orchestration.serving import turn_telemetry_off
from pipeline.sources.ehr import source as ehr
from pipeline.sources.labs import source as labs
from pipeline.sources.tb import source as tb
from pipeline.trying.trials import try_rule
from pipeline_tests.kit import write_workbook
from pipeline_tests.sinks.test_files import run_export

PEOPLE = Table(
    "people",
    key=["id"],
    columns=[Code("id"), Text("name", identifying=True), Date("born", identifying=True), Text("ward"), Number("kg")],
)
SOURCE = Source("s", tables=[PEOPLE], hold_above=1)
HEADER = "id,name,born,ward,kg"


@pytest.mark.parametrize(
    ("column", "text", "shown"),
    [
        (Text("c", identifying=True), "Ada", "•••"),
        (Number("c"), "7,5", "7,5"),
        (Number("c"), ">14.0", ">14.0"),
        (Number("c"), "0102751234", "shape 9999999999"),
        (Number("c"), "see the note on Mrs Banda", "text of 25 characters"),
        (Date("c"), "31/11/2018", "31/11/2018"),
        (Date("c"), "2018-11-30T10:00:00Z", "2018-11-30T10:00:00Z"),
        (Date("c"), "999-12-3456", "shape 999-99-9999"),
        (Boolean("c"), "Yes", "Yes"),
        (Text("c", values=["Walk in"]), "WALK IN", "WALK IN"),
        (Text("c", values=["F", "M"]), "1975-02-01", "shape 9999-99-99"),
        (Text("c"), "Åse Ng", "shape Aaa Aa"),
        (Text("c", safe=True), "Hill Clinic", "Hill Clinic"),
        (Text("c", safe=True, parse="left(raw.c, 1)"), "Ada", "shape Aaa"),
        (Date("c"), "3 March 2018", "3 March 2018"),
        (Integer("clinic_id"), "123456", "shape 999999"),
        (Code("c"), "D003", "shape A999"),
        (Code("c", safe="D[0-9]+"), "D003", "D003"),
        (Code("c", safe="D[0-9]+"), "D003 Ada", "shape A999 Aaa"),
    ],
)
def test_a_value_is_shown_only_for_a_reason(column, text, shown):
    assert safety_of(Table("t", columns=[column]), column, delivered=True).shown(text) == shown


def test_the_keys_of_labs_and_tb_are_identifying():
    assert {"patient_id", "patient_sk"} <= labs.table("labs").identifying
    assert "tb_reg_number" in tb.table("tb_reg").identifying
    assert not Traits(ehr).of("gold.care_gap_a1c")["age"].identifying


@pytest.mark.parametrize(("people", "shown"), [(9, "shape Aaaa"), (10, "East")])
def test_a_text_is_shown_once_ten_people_share_it_however_many_rows_they_have(bench, people, shown):
    source = bench.declare(
        """source = Source("own", tables=[Table("t", columns=[Code("who", deidentify="person"), Text("ward")])])"""
    )
    bench.run(source, t="who,ward\n" + "".join(f"p{n % people},East\n" for n in range(30)))
    for identifying, expected in ((False, shown), (True, "East")):
        (hits,) = try_rule(bench.home, "own", "t", "ward > ''", {}, identifying=identifying)["tables"]
        assert {sample["ward"] for sample in hits["samples"]} == {hits["histogram"][0]["bin"]} == {expected}
    exported = run_export(bench, source, to="out.csv", identifying=False)
    assert ("East" in (bench.root / "out.csv").read_text()) == (shown == "East")
    assert any("30 of ward" in note for note in exported.notes) == (shown != "East")
    with pytest.raises(UsageError, match="Conversion Error") as refusal:
        try_rule(bench.home, "own", "t", "ward::DATE > $as_of", {})
    assert "East" not in str(refusal.value)


@pytest.mark.parametrize(
    ("sql", "identifying"),
    [
        ("SELECT name AS x FROM clean.people", True),
        ("SELECT upper(p.name) || ward AS x FROM clean.people p", True),
        ("SELECT year(born) AS y, y + 1 AS x FROM clean.people", True),
        ("WITH a(x) AS (SELECT name FROM clean.people) FROM a", True),
        ("SELECT ward AS x FROM clean.people UNION ALL SELECT name FROM clean.people", True),
        ("SELECT id, ward AS x FROM clean.people UNION ALL BY NAME SELECT name AS x, id FROM clean.people", True),
        ("SELECT (SELECT max(name) FROM clean.people) AS x", True),
        ("SELECT string_agg(name) AS x FROM clean.people", True),
        ("SELECT lag(name) OVER (ORDER BY id) AS x FROM clean.people", True),
        ("SELECT * RENAME (name AS x) FROM clean.people", True),
        ("SELECT * REPLACE (name AS x) FROM (SELECT *, ward AS x FROM clean.people)", True),
        ("SELECT p::VARCHAR AS x FROM clean.people p", True),
        ("SELECT concat(*COLUMNS('n.*')) AS x FROM clean.people", True),
        ("SELECT x FROM clean.people, unnest([name]) AS u(x)", True),
        ("SELECT x FROM clean.people AS p(a, x)", True),
        ("SELECT x FROM (UNPIVOT clean.people ON name, ward INTO NAME n VALUE x)", True),
        ("SELECT x FROM clean.people UNPIVOT (x FOR n IN (name, ward))", True),
        ("SELECT list_transform([1], lambda i: name)[1] AS x FROM clean.people", True),
        ("SELECT name.upper() AS x FROM clean.people", True),
        ("SELECT value AS x FROM findings.people", True),
        ("SELECT _line AS x FROM quarantine.people", True),
        ("SELECT ward AS x FROM clean.people WHERE name > '' ORDER BY born", False),
        ("SELECT count(DISTINCT name) AS x FROM clean.people", False),
        ("SELECT name, ward AS x FROM clean.people UNION ALL BY NAME SELECT ward AS x, name FROM clean.people", False),
        ("FROM (SELECT name, kg AS x FROM clean.people) JOIN clean.people USING (name)", False),
    ],
)
def test_identifying_follows_the_data_into_derived_tables(sql, identifying):
    reads = ["clean.people", "findings.people", "quarantine.people"]
    first = Derived("first", layer="gold", reads=reads, sql=sql, columns=[Text("x")])
    second = Derived("second", layer="gold", reads=["gold.first"], sql="FROM gold.first", columns=[Text("x")])
    traits = Traits(Source("s", tables=[PEOPLE], derived=[first, second]))
    assert traits.of("gold.first")["x"].identifying == traits.of("gold.second")["x"].identifying == identifying


def test_identifying_follows_the_data_within_a_table_unless_the_source_says_otherwise():
    computed = [
        Text("a", sql="upper(name)"),
        Text("b", sql="a || ward"),
        Text("c", header="name"),
        Text("d", sql="ward"),
    ]
    table = Table("t", columns=[*PEOPLE.columns, *computed, Integer("age", sql="year(born)", safe=True)])
    assert table.identifying == {"name", "born", "a", "b", "c"}
    parent = Table("parent", key=["mrn"], columns=[Code("mrn", identifying=True)])
    child = Table("child", columns=[Code("who")], rules=[References("known", "who", to="parent")])
    assert Traits(Source("s", tables=[parent, child])).of("clean.child")["who"].identifying


@pytest.mark.parametrize(
    "options", [{"safe": "("}, {"safe": True, "identifying": True}, {"deidentify": "hash"}, {"deidentify": "shift"}]
)
def test_a_wrong_privacy_option_is_refused(options):
    with pytest.raises(DeclarationError, match="Column 'c'"):
        Text("c", **options)


def test_an_unknown_header_is_named_only_if_it_cannot_be_data(bench):
    row = ["1", "Ada", "1980-01-02", "East", "60"]
    plain = bench.run(SOURCE, people=f"{HEADER},bed\n{','.join(row)},4\n")
    assert plain["notes"] == ["people.csv has columns kept in the raw layer only: bed."]
    fused = write_workbook(bench.root / "people.xlsx", [[*HEADER.split(","), "Zora", "Banda"], row])
    outcome = bench.run(SOURCE, fused, batch="b2")
    assert "2 whose header could be data, from column 6" in outcome["notes"][0]
    assert "runs on into a row of data" in outcome["notes"][1]
    assert "zora" not in json.dumps(outcome).lower()
    with pytest.raises(DeliveryError, match="no column ward") as refusal:
        bench.run(SOURCE, batch="b3", people="id,name,born,kg,wardZora,x,y,z,w\n1,a,1980-01-02,60,b\n")
    assert "Zora" not in str(refusal.value)


@pytest.mark.parametrize("password", ["hun/ter2", "hun@ter2", "12/ter2", "h@u/n@ter2", "hun/ter2?x", "hun#ter2/@"])
def test_a_password_with_an_unescaped_sign_is_not_printed(bench, password):
    pytest.importorskip("psycopg", reason="the postgres extra is not installed")
    bench.run(SOURCE, people=f"{HEADER}\n1,Ada,1980-01-02,East,60\n")
    with socket.create_server(("127.0.0.1", 0)) as own, pytest.raises(UsageError, match="%2F") as refusal:
        run_export(bench, SOURCE, to=f"postgresql://loader:{password}@127.0.0.1:{own.getsockname()[1]}/reports")
    assert "hun" not in str(refusal.value) and "ter2" not in str(refusal.value)


def test_telemetry_is_off_beside_a_dagster_yaml_of_ones_own(bench):
    import dagster as dg

    (settings := bench.home.create().dagster_folder() / "dagster.yaml").write_text("# Ours\nnux:\n  enabled: false")
    assert [turn_telemetry_off(settings.parent) for _ in range(2)] == [True, False]
    with dg.DagsterInstance.from_config(str(settings.parent)) as instance:
        assert not instance.telemetry_enabled and not instance.nux_enabled
    assert settings.read_text().startswith("# Ours")
