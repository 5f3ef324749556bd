from screening import source

from pipeline.testing import run

CHILDREN = """
    record_id,village,age_months,muac_cm
    1,1,59,114
    2,1,60,12
"""


def test_millimetres_are_corrected_and_a_five_year_old_is_quarantined():
    result = run(source, children=CHILDREN)
    assert [(finding.row, finding.rule) for finding in result.findings] == [(2, "millimetres"), (3, "age")]
    assert result.derived("by_village") == [{"village": "Hilltop", "screened": 1, "severe": 1}]


def test_a_lost_row_fails_the_check():
    result = run(source, children=CHILDREN, tallies=[{"village": "Hilltop", "screened": 3}])
    assert result.failing("all_arrived") == [{"tallied": 3, "delivered": 2}]


def test_a_village_where_nobody_was_screened_has_no_coverage():
    population = {"census.clean.population": "village,under_five\nHilltop,2\nRiverside,5"}
    assert [row["percent"] for row in run(source, population, children=CHILDREN).derived("coverage")] == [50, 0]
