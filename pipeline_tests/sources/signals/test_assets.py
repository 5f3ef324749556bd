"""`signals` as a source: from ehr's Silver, and from long-format files."""

import csv
import shutil
from collections import defaultdict

import dagster as dg
import pytest

from pipeline.batches.arrival.pending import newly_delivered, register_inbox
from pipeline.errors import DeclarationError, DeliveryError, StepError
from pipeline.orchestration.definitions import definitions_for
from pipeline.sources import find_source
from pipeline.sources.ehr import source as ehr
from pipeline_tests.kit import SHARED, ledger, needs_shared, write_files
from pipeline_tests.sources.signals.loader import patients_with, read_back

pytestmark = pytest.mark.slow

PEOPLE = """
    pid,signal,value_0
    1,BDATE,19700102
    1,GENDER,Male
    2,BDATE,1980-03-04
    2,GENDER,2
"""


def run(bench, **files):
    return bench.run(find_source(bench.home, "signals"), **{"people": PEOPLE} | files)


def code_file(bench, name, text):
    (path := bench.home.root / "signals" / name).parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


@needs_shared
def test_the_real_loader_gives_back_what_the_export_holds(bench):
    export = SHARED / "synthea" / "export-2026"
    bench.cli("run", "ehr", export, "--as-of", "2026-12-01")
    assert bench.json("run", "signals", "ehr")["batch"] == "export-2026"
    out = bench.home.root / "exports" / "signals"
    number = {id: int(n) for id, n in csv.reader((out / "FinalSignals" / "ID2NR").open(), delimiter="\t")}

    def rows(table):
        return list(csv.DictReader((export / f"{table}.csv").open(encoding="utf-8")))

    def day(text):
        return int(text[:10].replace("-", ""))

    expected = defaultdict(set)
    for row in rows("patients"):
        expected["BDATE"].add((number[row["Id"]], day(row["BIRTHDATE"])))
        if row["DEATHDATE"]:
            expected["DEATH"].add((number[row["Id"]], day(row["DEATHDATE"])))
        names = {"M": {"1", "M", "Male"}, "F": {"2", "F", "Female"}}[row["GENDER"]]
        expected["GENDER"].add((number[row["Id"]], frozenset(names)))
    loinc = {"4548-4": "HbA1C", "29463-7": "Weight", "8302-2": "Height", "39156-5": "BMI", "33914-3": "eGFR"}
    loinc |= {"2339-0": "Glucose", "2345-7": "Glucose", "8867-4": "Pulse", "718-7": "Hemoglobin"}
    pressures = defaultdict(dict)
    for row in rows("observations"):
        if row["CODE"] in loinc:
            expected[loinc[row["CODE"]]].add((number[row["PATIENT"]], day(row["DATE"]), float(row["VALUE"])))
        elif row["CODE"] in ("8480-6", "8462-4"):
            pressures[row["PATIENT"], row["DATE"]].setdefault(row["CODE"], []).append(int(float(row["VALUE"]) + 0.5))
    for (patient, time), pair in pressures.items():
        expected["BP"] |= {(number[patient], day(time), *p) for p in zip(pair["8480-6"], pair["8462-4"], strict=True)}
    coded = [
        ("conditions", "DIAGNOSIS", "SNOMED"),
        ("procedures", "PROCEDURE", "SNOMED"),
        ("medications", "Drug", "RX"),
    ]
    for table, signal, system in coded:
        for row in rows(table):
            code = frozenset({f"{system}_CODE:{row['CODE']}"})
            expected[signal].add((number[row["PATIENT"]], day(row["START"]), code))

    found = read_back(out / "repository" / "signals.repository", *expected)
    assert {signal: set(values) for signal, values in found.items()} == expected
    assert [len(found[signal]) for signal in ("BDATE", "HbA1C", "DIAGNOSIS")] == [16, 168, 724]


def test_a_parent_code_finds_its_children(bench):
    codes = {1: "ICD10_CODE:E119", 2: "ICD10_CODE:E1165", 3: "ICD10_CODE:E109", 4: "ICD10_CODE:E11.9", 5: "ATC:A10BA02"}
    people = "".join(
        f"{pid},BDATE,,19700101\n{pid},GENDER,,F\n{pid},DIAGNOSIS,20200101,{c}\n" for pid, c in codes.items()
    )
    code_file(bench, "dicts/dict.own", "SECTION\tDIAGNOSIS,Drug\nDEF\t7\tdiabetes\nSET\tdiabetes\tICD10_CODE:E10\n")
    bench.cli("run", "signals", write_files(bench.root / "long", all=f"pid,signal,time_0,value_0\n{people}"))
    repository = bench.home.root / "exports" / "signals" / "repository" / "signals.repository"
    found = {code: patients_with(repository, code) for code in ("ICD10_CODE:E11", "ATC:A10", "diabetes")}
    assert found == {"ICD10_CODE:E11": [1, 2, 4], "ATC:A10": [5], "diabetes": [3]}


def test_each_rule(bench):
    """A line that is kept has a day of its own, or it would repeat another."""
    cases = {
        "1,Weight,20190101,70": None,
        "2,Weight,20190101,60": None,
        "1,HbA1C,20200131,6.5": None,
        "1,HbA1C,20200130.0,6.5": None,
        "1,hba1c,29 Jan 2020,6.5": None,
        "9,HbA1C,20200131,6.5": ("unknown_patient", "quarantine"),
        "x,HbA1C,20200131,6.5": ("unknown_patient", "quarantine"),
        "1,HbA1C,20200231,6.5": ("invalid_value", "quarantine"),
        "1,HbA1C,18000101,6.5": ("impossible_date", "quarantine"),
        "1,HbA1C,20200131,high": ("invalid_value", "quarantine"),
        "1,HbA1C,20200131,": ("missing_channel", "quarantine"),
        "1,HbA1C,20200131,1e39": ("wrong_type", "quarantine"),
        "1,HbA1C,20200128,53": ("outlier", "warn"),
        "1,Weight,20190101,70.0": ("repeated_row", "exclude"),
        "1,DIAGNOSIS,20200131,heart failure": ("bad_category", "quarantine"),
        "1,Mood,20200131,3": ("unknown_signal", "quarantine"),
        "2,BDATE,,19710102": ("singleton", "quarantine"),
        "3,GENDER,,Unknown": ("gender", "quarantine"),
        "1,HbA1C": ("malformed_row", "quarantine"),
    }
    outcome = run(bench, results="\n".join(["pid,signal,time_0,value_0", *cases]), set={"hold_above": 1})
    rows = " UNION ALL ".join(
        f"SELECT '{table}' AS table_name, _row AS row_number, origin_file, origin_row FROM signals_raw.{table}"
        for table in ledger(outcome)
    )
    query = f"""SELECT origin_file, origin_row::INT, first((rule, action) ORDER BY NOT is_reason)
                FROM audit.findings JOIN ({rows}) USING (table_name, row_number) GROUP BY ALL"""
    found = {(file, row): finding for file, row, finding in bench.sql(query)}
    assert found == {("results.csv", row): finding for row, finding in enumerate(cases.values(), 2) if finding}
    assert sum(counts[0] for counts in ledger(outcome).values()) == 4 + len(cases)


def test_a_quarantined_row_names_its_file_and_row(bench):
    run(bench, labs="Lab extract\npid;signal;time_0;value_0\n1;HbA1C;20200101;6,5\n\n7;HbA1C;20200101;7,5\n")
    assert bench.sql("SELECT origin_file, origin_row, pid FROM signals_quarantine.events") == [("labs.csv", "5", "7")]
    (report,) = (bench.home.root / "reports" / "signals").glob("*/report.html")
    assert '<td>labs.csv</td><td class="n">5</td>' in report.read_text()
    assert bench.column("SELECT value_0 FROM signals_final.hba1c") == [6.5]


def test_a_wrong_unit_warns_and_a_unit_then_mends_it(bench):
    values = "pid,time_0,value_0\n" + "".join(f"1,2020-01-{day:02},{40 + day}\n" for day in range(1, 32))
    outcome = run(bench, HbA1C=values)
    assert outcome["status"] == "published"
    assert "HbA1C may be in the wrong unit" in outcome["notes"][0] and "median 56 against 6" in outcome["notes"][0]
    code_file(bench, "signal_processings/labs.py", "df['value_0'] = df['value_0'] / 10")
    assert [note for note in run(bench, HbA1C=values)["notes"] if not note.startswith("Sink ")] == []
    assert bench.column("SELECT min(value_0) FROM signals_final.hba1c") == [4.1]


def test_a_teams_signal_map_and_test_become_assets_and_checks(bench):
    code_file(bench, "configs/rep.signals", "SIGNAL\tMood\t1133\t16:my_SDateInt\tsurvey\t0\t\n")
    code_file(bench, "configs/map.tsv", "source\ttarget\nHow do you feel\tMood\n")
    code_file(bench, "tests/survey/scale.py", "def Test(df, si, codedir, workdir):\n    return df.value_0.max() <= 5")
    graph = definitions_for(bench.home).resolve_asset_graph()
    assert dg.AssetCheckKey(dg.AssetKey(["signals", "final", "mood"]), "contract") in graph.asset_check_keys
    assert (
        dg.AssetCheckKey(dg.AssetKey(["signals", "checked", "events"]), "test_survey_scale") in graph.asset_check_keys
    )
    assert (
        dg.AssetKey(["ehr", "audit", "published"]) in graph.get(dg.AssetKey(["signals", "raw", "events"])).parent_keys
    )

    folder = write_files(
        bench.root / "long", people=PEOPLE, mood="pid,signal,time_0,value_0\n1,How do you feel,20200101,6"
    )
    assert bench.json("run", "signals", folder, expect=1)["why"] == ["Mood fails the test survey/scale.py."]
    assert bench.json("accept", "signals", "long")["status"] == "published"
    assert (bench.home.root / "exports/signals/FinalSignals/Mood.0").read_text() == "1\tMood\t20200101\t6\n"


def test_mistakes_are_named(bench):
    with pytest.raises(DeliveryError, match=r"labs\.csv has no column pid"):
        run(bench, labs="patient,signal,value_0\n1,BDATE,19700101")
    with pytest.raises(StepError, match=r"HbA1C lacks time_0, and has no processing unit; fill in .*HbA1C\.py"):
        run(bench, labs="pid,signal,when,value_0\n1,HbA1C,20200101,6")
    code_file(bench, "configs/rep.signals", "\nSIGNAL\tMood\t7\t16:mine\n")
    with pytest.raises(DeclarationError, match=r"rep\.signals, line 2: Mood has the unknown type"):
        find_source(bench.home, "signals")


def test_it_follows_the_newest_ehr_batch_with_the_same_patient_numbers(bench, small_export):
    def wanted():
        register_inbox(bench.home, source)
        return [batch for batch, _ in newly_delivered(bench.home, source)]

    bench.settings("settle_seconds = 0")
    source, ids = find_source(bench.home, "signals"), "SELECT DISTINCT source_id, pid FROM signals_checked.demographics"
    assert wanted() == []
    bench.run(ehr, small_export, batch="june")
    (batch,) = wanted()
    bench.run(source, bench.home.root / batch.path, batch=batch.name)
    before = set(bench.sql(ids))
    assert (len(before), wanted()) == (20, [])

    later = shutil.copytree(small_export, bench.root / "later")
    header, *lines = (later / "patients.csv").read_text().splitlines()
    (later / "patients.csv").write_text("\n".join([header, *reversed(lines)]))
    assert "Batch july of signals was made from it, and is published." in bench.run(ehr, later, batch="july")["notes"]
    assert (bench.column("SELECT DISTINCT _batch FROM signals_checked.demographics"), wanted()) == (["july"], [])
    assert set(bench.sql(ids)) == before
