import pandera.pandas as pa

from pipeline import Code, Derived, Integer, PanderaCheck, Parameter, Quarantine, References, Source, Table, Text


class Stay(pa.DataFrameModel):
    days: int = pa.Field(ge=0, le=30)


admissions = Table(
    "admissions",
    key=["subject_id", "hadm_id"],
    sender="ward",
    columns=[Code("subject_id"), Code("hadm_id"), Text("ward", safe=True), Integer("days", required=True)],
    rules=[Quarantine("too_long", "days > $most_days"), PanderaCheck("usual_stay", Stay)],
)

diagnoses = Table(
    "diagnoses",
    columns=[Code("subject_id"), Code("hadm_id"), Code("icd_code", safe=True)],
    rules=[
        References("stay", ["subject_id", "hadm_id"], to="admissions"),
        References("known_code", "icd_code", to="codes.clean.icd"),
    ],
)

bed_days = Derived(
    "bed_days",
    layer="gold",
    reads=["clean.admissions"],
    sql="SELECT ward, count(*) AS stays, sum(days) AS days FROM clean.admissions GROUP BY ward",
    key=["ward"],
    columns=[Text("ward"), Integer("stays"), Integer("days")],
)

source = Source(
    "wards",
    tables=[admissions, diagnoses],
    derived=[bed_days],
    parameters={"most_days": Parameter(365)},
    mode="append",
    hold_above=0.5,
)
