from pathlib import Path

from pipeline import Boolean, Derived, Headline, Integer, Number, Text
from pipeline.model.columns.types import Column
from pipeline.sources.tb.columns import COLUMNS
from pipeline.sqltext import name

_COUNTED = {
    "total_treated": "tb_reg_date IS NOT NULL",
    "total_female": "sex = 'Female'",
    "total_male": "sex = 'Male'",
    "total_standard_regimen": "treatment_regimen = '2RHZE/4RH'",
    "total_other_regimen": "treatment_regimen = 'Other Regimen'",
    "total_pulmonary_tb": "disease_site = 'Pulmonary'",
    "total_previously_treated": "treatment_history IN ('Relap', 'RALF', 'Fail', 'Other')",
    "total_resistant_tests": "dst_date IS NOT NULL",
    "total_resistant_tb": "dst_result = 'RIF Resistant Detected'",
    "total_positive_outcome": "treat_outcome IN ('Cured', 'Completed')",
    "total_hiv_positive": "hiv_status = 'Positive'",
    "total_enrolled_prp": "enrolled_prp = 'Yes'",
    "total_completed_prp": "prp_outcome = 'Completed'",
}
_METRICS_SQL = ", ".join(
    ["avg(age_years) AS average_age", *(f"count(*) FILTER ({c}) AS {m}" for m, c in _COUNTED.items())]
)
_METRICS: list[Column] = [Integer(metric, required=True) for metric in _COUNTED]
_METRICS.insert(1, Number("average_age", deidentify="keep"))

_LOCATION = [Text("facility"), Text("district"), Text("org_unit")]
_CHECK = [
    Text("record_identifier"),
    Text("book_number"),
    Text("page_number"),
    Text("field"),
    Text("raw_value", identifying=True),
    Text("severity", required=True, values=["Error", "Warning"]),
    Text("tag", required=True),
    Text("message", required=True),
    Boolean("implementation_error", required=True, about="Facility staff cannot help it."),
]


def _sql(file: str) -> str:
    return Path(__file__).with_name(f"{file}.sql").read_text(encoding="utf-8").replace("/* metrics */", _METRICS_SQL)


DERIVED = [
    Derived(
        "tb_reg_checks",
        layer="clean",
        about="One row for each check that fired on each field.",
        reads=["findings.tb_reg", "pre_clean.tb_reg", "clean.form_issues"],
        sql=_sql("tb_reg_checks"),
        columns=_CHECK,
        partial=True,
    ),
    Derived(
        "checks_with_locations",
        layer="intermediary",
        about="The checks with their facility, which is empty for an unknown book.",
        reads=["clean.tb_reg_checks", "intermediary.books_with_locations"],
        sql="FROM clean.tb_reg_checks LEFT JOIN intermediary.books_with_locations USING (book_number)",
        columns=[*_CHECK, *_LOCATION],
        partial=True,
    ),
    Derived(
        "tb_aggregated",
        layer="intermediary",
        about="The 14 metrics over all clean records.",
        reads=["clean.tb_reg"],
        sql=f"SELECT {_METRICS_SQL} FROM clean.tb_reg",
        columns=_METRICS,
    ),
    Derived(
        "tb_reg",
        layer="refinery",
        about="The clean records, for dashboards.",
        reads=["clean.tb_reg"],
        sql="FROM clean.tb_reg",
        key=["record_identifier"],
        left_out={"only clean records go on": "true"},
        columns=[column for column in COLUMNS if column.publish],
    ),
    Derived(
        "tb_reg_checks",
        layer="refinery",
        about="The checks that facility staff can act on.",
        reads=["intermediary.checks_with_locations"],
        sql="FROM intermediary.checks_with_locations WHERE NOT implementation_error",
        columns=[*_CHECK, *_LOCATION],
        partial=True,
    ),
    Derived(
        "tb_indicators",
        layer="refinery",
        about="The 14 metrics and treatment success, by facility and period of registration.",
        reads=["clean.tb_reg", "intermediary.books_with_locations"],
        sql=_sql("tb_indicators"),
        columns=[
            *_LOCATION,
            Text("period", required=True, deidentify="keep", about="Such as 2026Q1, 202601 or 2026W1."),
            *_METRICS,
            Number("treatment_success", required=True, about="Cured or completed, as a share of those registered."),
        ],
    ),
]

_TILES = {
    "total_treated": "treated",
    "round(average_age, 1)": "average age",
    "total_female": "female",
    "total_male": "male",
    "total_standard_regimen": "on the standard regimen",
    "total_other_regimen": "on another regimen",
    "total_pulmonary_tb": "pulmonary TB",
    "total_previously_treated": "treated before",
    "total_resistant_tests": "tested for resistance",
    "total_resistant_tb": "rifampicin-resistant",
    "total_positive_outcome": "cured or completed",
    "total_hiv_positive": "HIV-positive",
    "total_enrolled_prp": "enrolled in PRP",
    "total_completed_prp": "completed PRP",
}
HEADLINES = [
    Headline(
        "TB treatment",
        f"SELECT {', '.join(f'{sql} AS {name(label)}' for sql, label in _TILES.items())} "
        "FROM intermediary.tb_aggregated",
    ),
]
