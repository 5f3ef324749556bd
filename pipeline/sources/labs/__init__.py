"""A Danish patients, visits and labs extract, as a small star schema."""

from pathlib import Path

from pipeline import Derived, Headline, Integer, Parameter, Source, Text
from pipeline.model.declaration.source import Sample
from pipeline.sources.labs.sample import write_extract
from pipeline.sources.labs.tables import labs, patients, visits

quality = Derived(
    "quality",
    layer="report",
    about="The quality report: one figure per row.",
    reads=[
        *(f"{layer}.{table}" for layer in ("staging", "quarantine") for table in ("patients", "visits", "labs")),
        "warehouse.dim_patient",
    ],
    sql=Path(__file__).with_name("quality.sql").read_text(encoding="utf-8"),
    key=["figure"],
    columns=[
        Text("figure", required=True, safe=True, deidentify="keep"),
        Integer("value", required=True, safe=True, deidentify="count"),
    ],
    as_json="quality_report.json",
)

source = Source(
    "labs",
    about="A patients, visits and labs extract, as a star schema.",
    raw_layer="staging",
    kept_layer="warehouse",
    tables=[patients, visits, labs],
    derived=[quality],
    headlines=[
        Headline(
            "Results by test",
            "SELECT test || ', ' || unit AS test, count(*) AS results, round(median(value), 1) AS median "
            "FROM warehouse.fact_lab GROUP BY ALL ORDER BY results DESC",
            bars=True,
        )
    ],
    date_order="dmy",
    hold_above=1,
    parameters={
        "sexes": Parameter({"m": "M", "male": "M", "f": "F", "female": "F"}),
        "regions": Parameter(("Nordjylland", "Midtjylland", "Syddanmark", "Sjælland", "Hovedstaden")),
        "clinic_codes": Parameter(("AAH", "AUH", "OUH", "RH")),
        "visit_types": Parameter({"opd": "outpatient", "ipd": "inpatient", "er": "er"}),
        "tests": Parameter({"hb a1c": "hba1c", "hb_a1c": "hba1c", "creatinine": "creatinine", "egfr": "egfr"}),
        "units": Parameter(
            {"%": "hba1c", "mmol/mol": "hba1c", "umol/L": "creatinine", "mL/min/1.73m2": "egfr"}, "Each unit's test"
        ),
        "hba1c_mmol_min": Parameter(10.0),
        "hba1c_mmol_max": Parameter(200.0),
        "hba1c_percent_min": Parameter(2.0),
        "hba1c_percent_max": Parameter(16.0),
    },
    sample=Sample(write_extract, size=800, unit="patient rows"),
)
