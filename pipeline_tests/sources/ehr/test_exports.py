import json

import pytest

from pipeline.sources.ehr import source
from pipeline.sources.ehr.sample import write_export
from pipeline_tests.kit import AS_OF, SHARED, needs_shared

pytestmark = pytest.mark.slow


@needs_shared
@pytest.mark.parametrize("name", ["export-2024", "export-2026"])
def test_real_exports_give_the_independently_computed_figures(bench, name):
    expected = json.loads((SHARED / "synthea" / f"{name}.expected.json").read_text())
    outcome = bench.json("run", "ehr", SHARED / "synthea" / name, "--as-of", expected["as_of"])
    assert outcome["status"] == "published"
    counts = {t["table"]: {count: t[count] for count in ("rows_in", "kept", "quarantined")} for t in outcome["tables"]}
    none = {"rows_in": 0, "kept": 0, "quarantined": 0}
    assert counts == expected["tables"] | {"medication_codes": none, "organizations": none}
    assert bench.column("SELECT count(*) FROM audit.reviews") == [expected["identity_review_pairs"]]
    query = "SELECT patient_id, last_a1c_value, gap_flag FROM ehr_gold.care_gap_a1c"
    gold = json.loads(bench.cli("sql", query, "--format", "json").stdout)
    assert {row.pop("patient_id"): row for row in gold} == expected["care_gap_a1c"]


@needs_shared
def test_a_floor_of_three_would_lose_sixteen_genuine_results(bench):
    bench.run(source, SHARED / "synthea" / "export-2026", set={"a1c_min": 3})
    assert bench.sql("SELECT _rule, count(*) FROM ehr_quarantine.observations GROUP BY 1") == [("DQ3", 16)]


def test_the_generator_is_seeded_and_makes_no_defects(bench, small_export, with_small_export):
    write_export(bench.root / "same", 20, 1, AS_OF)
    write_export(bench.root / "other", 20, 2, AS_OF)
    for file in small_export.iterdir():
        assert file.read_bytes() == (bench.root / "same" / file.name).read_bytes()
        assert file.stem == "organizations" or file.read_bytes() != (bench.root / "other" / file.name).read_bytes()
    assert with_small_export.findings("small") == []
    assert with_small_export.column("SELECT count(*) FROM ehr_gold.care_gap_a1c") != [0]
