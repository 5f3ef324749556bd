"""Malawi's TB facility register, filled in on paper and scanned with ScanForm."""

from pipeline import Damage, Indicators, Parameter, Source
from pipeline.model.declaration.source import Sample
from pipeline.model.rules.declared import Action
from pipeline.sources.tb.derived import DERIVED, HEADLINES
from pipeline.sources.tb.sample import write_earlier, write_register
from pipeline.sources.tb.tables import books, form_issues, register


def _damage(name: str, rows: int, tag: str, action: Action, eligible: str = "true", **values: str) -> Damage:
    return Damage(name, table="tb_reg", rows=rows, expect=f"{tag}-check", action=action, eligible=eligible, set=values)


DRILL = [
    _damage(
        "Registration date half filled",
        15,
        "invalid-date",
        "quarantine",
        tb_reg_date="strftime(tb_reg_date, '%d/__/%Y')",
    ),
    _damage("Outcome on 31 February", 10, "invalid-date", "quarantine", outcome_date="'31/02/' || year(tb_reg_date)"),
    _damage("Xpert date with month 17", 15, "invalid-date", "warn", xpert_date="strftime(tb_reg_date, '%d/17/%Y')"),
    _damage("Empty box inside the age", 15, "invalid-number", "warn", participant_age="'3_5'"),
    _damage("Letter in a smear box", 10, "invalid-number", "warn", smear_result="'O'"),
    _damage(
        "Both sexes marked",
        20,
        "multiple-answer-selected",
        "warn",
        participant_sex_male="true",
        participant_sex_female="true",
    ),
    _damage(
        "Resistance marked on the standard regimen",
        10,
        "clinical-logic",
        "quarantine",
        "treatment_regimen = '2RHZE/4RH' AND dst_result IS NULL",
        dst_result_dst_res="true",
    ),
    _damage(
        "Outcome before registration", 10, "plausibility", "warn", outcome_date="strftime(tb_reg_date - 40, '%d/%m/%Y')"
    ),
    _damage(
        "Age with a stray leading 1",
        10,
        "plausibility",
        "warn",
        "age_unit = 'Y' AND age_years BETWEEN 21 AND 99",
        participant_age="100 + participant_age",
    ),
    Damage("Line scanned twice", table="tb_reg", rows=10, expect="duplicate-record-check", repeat=True),
]

source = Source(
    "tb",
    about="A scanned TB facility register: clean records, checks for facility staff, and indicators.",
    raw_layer="base",
    kept_layer="clean",
    tables=[register, books, form_issues],
    derived=DERIVED,
    headlines=HEADLINES,
    date_order="dmy",
    # Scanning pages again is routine, and each earlier scan is quarantined.
    hold_above=0.5,
    parameters={
        "max_age": Parameter(120, "Highest believable age, in years"),
        "period": Parameter("quarterly", "Of the indicators: weekly, monthly, quarterly or yearly"),
    },
    drill=DRILL,
    sample=Sample(write_register, size=2000, unit="lines", write_earlier=write_earlier),
    indicators=Indicators(
        "refinery.tb_indicators",
        org_unit="org_unit",
        shares=["treatment_success"],
        # The standard regimen takes six months.
        follow_up_days={"treatment_success": 183, "total_positive_outcome": 183},
    ),
)
