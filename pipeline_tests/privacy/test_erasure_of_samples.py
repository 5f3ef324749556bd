"""One person out of each built-in source."""

import re
import shutil
from pathlib import Path

import pytest

from pipeline.erasure import erase
from pipeline.running.deliveries import add_home_files, run_delivery
from pipeline.sources import find_source
from pipeline_tests.faults.clinic import faults
from pipeline_tests.kit import AS_OF, SHARED, needs_shared
from pipeline_tests.privacy.searching import files_with

pytestmark = pytest.mark.slow


def any_of(*texts):
    return "|".join(re.escape(text) for text in texts if text)


def sample(bench, name, size):
    """Returns a function that delivers it."""
    sample = find_source(bench.home, name).sample
    sample.write(folder := bench.root / "sample", size, 1, AS_OF)
    add_home_files(bench.home, sample)
    path = next(folder.iterdir()) if name == "beneficiaries" else folder
    return lambda batch: run_delivery(bench.home, name, path, batch, AS_OF, {**sample.settings, "hold_above": "1"})


def test_a_patient_leaves_ehr_and_signals(bench):
    bench.settings('[ehr]\nmode = "merge"')
    deliver = sample(bench, "ehr", 6)
    deliver("full")
    run_delivery(bench.home, "signals", Path("ehr"))
    ((id, ssn, address),) = bench.sql("SELECT patient_id, ssn, address FROM ehr_silver.patients ORDER BY 1 LIMIT 1")
    visits = bench.column(f"SELECT encounter_id FROM ehr_silver.encounters WHERE patient_id = '{id}'")
    events = "SELECT * EXCLUDE (_row) FROM signals_checked.events"  # Signals reads ehr anew, and so counts anew.
    others = f"{events} WHERE source_id <> '{id}' ORDER BY ALL"
    before, hers = bench.sql(others), any_of(id, ssn, address, *visits)
    assert {"lake/signals/patient_ids/0000000.parquet", "exports/signals/FinalSignals/ID2NR"} <= {
        *files_with(hers, bench.home.root)
    }

    receipt = erase(bench.home, "ehr", ssn, "Grace", "asked")
    assert {each["source"] for each in receipt.rows} == {"ehr", "signals"}
    assert bench.sql(f"{events} ORDER BY ALL") == before
    assert deliver("again")["status"] == "published"
    assert (files_with(hers, bench.home.root), faults(bench)) == ({}, [])


@needs_shared
def test_a_bundle_that_is_named_after_her_is_renamed(bench):
    (folder := bench.root / "bundles").mkdir()
    her, other = sorted((SHARED / "fhir" / "bundles").iterdir(), key=lambda path: path.stat().st_size)[:2]
    shutil.copy(her, folder / f"Zqmary_Zqbanda_{her.name}")
    shutil.copy(other, folder / f"Bo_Tembo_{other.name}")
    run_delivery(bench.home, "ehr", folder, "first", AS_OF)
    others = f"FROM ehr_silver.observations WHERE patient_id <> '{her.stem}' ORDER BY ALL"
    before = bench.sql(others)
    erase(bench.home, "ehr", her.stem, "Grace", "asked")
    assert bench.sql("FROM ehr_silver.observations ORDER BY ALL") == before
    assert run_delivery(bench.home, "ehr", folder, "second", AS_OF)["status"] == "published"
    assert (files_with(f"zqmary|{her.stem}", bench.home.root), faults(bench)) == ({}, [])


@pytest.mark.parametrize(
    ("name", "size", "table", "id", "values"),
    [
        ("tb", 120, "tb_clean.tb_reg", "record_identifier", "record_identifier, full_name"),
        ("labs", 40, "labs_warehouse.dim_patient", "patient_sk", "patient_id, patient_sk"),
        ("beneficiaries", 30, "beneficiaries_registry.individuals", "national_id", "national_id, record_id"),
    ],
)
def test_a_person_leaves_the_other_sources(bench, name, size, table, id, values):
    deliver = sample(bench, name, size)
    deliver("first")
    ((chosen, *hers),) = bench.sql(f"SELECT {id}, {values} FROM {table} WHERE {id} IS NOT NULL ORDER BY _row LIMIT 1")
    before = bench.sql(f"FROM {table} WHERE {id} IS DISTINCT FROM '{chosen}' ORDER BY ALL")
    erase(bench.home, name, chosen, "Grace", "asked")
    assert bench.sql(f"FROM {table} ORDER BY ALL") == before
    deliver("again")
    assert (files_with(any_of(*hers), bench.home.root), faults(bench)) == ({}, [])
