import shutil

import pytest

from pipeline.sources.ehr.sample import write_export
from pipeline_tests.kit import AS_OF

pytestmark = pytest.mark.slow


def by_rule(score):
    return {line["rule"]: (line["injected"], line["caught"], line["false_alarms"]) for line in score["rules"]}


def test_the_whole_drill(bench):
    """On an export just large enough for every defect. The demo's test has it at the reference size."""
    write_export(bench.root / "reference", 60, 0, AS_OF)
    score = bench.json("drill", "ehr", bench.root / "reference", "--as-of", AS_OF)
    assert [score[total] for total in ("injected", "caught", "false_alarms", "quarantined")] == [249, 249, 0, 223]
    injected = {"DQ1": 40, "DQ2": 150, "DQ3": 20, "DQ4": 8, "DQ5": 25, "DQ6": 6}
    assert by_rule(score) == {rule: (rows, rows, 0) for rule, rows in injected.items()}
    quarantined = {line["table"]: line["quarantined"] for line in score["tables"] if line["quarantined"]}
    assert quarantined == {"patients": 8, "encounters": 65, "observations": 150}
    rows = "SELECT count(DISTINCT (table_name, coalesce(copy_of_row, row_number))) FROM ehr_drill.defect_log"
    assert bench.column(rows, batch="drill-reference") == [249]
    assert bench.sql("FROM audit.ledger") == []


def test_a_weakened_rule_lowers_the_score(bench, small_export):
    score = bench.json("drill", "ehr", small_export, "--as-of", AS_OF, "--set", "max_age=400")
    assert by_rule(score)["DQ4"] == (8, 4, 0)  # The four born in the future are still caught.
    assert score["caught"] == score["injected"] - 4


def test_defects_that_were_delivered_are_no_false_alarms_and_a_shortfall_is_reported(bench):
    write_export(folder := bench.root / "tiny", 10, 1, AS_OF)
    header, first, *rest = (folder / "encounters.csv").read_text().splitlines()
    (folder / "encounters.csv").write_text("\n".join(["Title", header, "", first, "cut,short", *rest, first]))
    before = shutil.copytree(folder, bench.root / "before")
    score = bench.json("drill", "ehr", folder, "--as-of", AS_OF)
    assert (score["caught"], score["false_alarms"]) == (score["injected"], 0)
    assert "Patient repeated under a new id: 2 of 6 rows, as no more are eligible" in score["shortfalls"]
    assert all(file.read_bytes() == (before / file.name).read_bytes() for file in folder.iterdir())
