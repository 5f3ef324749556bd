"""An EHR export in Synthea's CSV layout, or as FHIR."""

from pipeline.model.declaration.source import Parameter, Sample, Source
from pipeline.sources.ehr.codes import CODE_LISTS
from pipeline.sources.ehr.derived import HEADLINES, care_gap_a1c, identity_review
from pipeline.sources.ehr.drill import DRILL
from pipeline.sources.ehr.fhir import Fhir
from pipeline.sources.ehr.fhir.sample import as_bulk_export
from pipeline.sources.ehr.sample import write_export
from pipeline.sources.ehr.sample_nights import write_night
from pipeline.sources.ehr.tables import TABLES

source = Source(
    "ehr",
    about="An electronic health record export: patients and their care, and who is overdue an A1c test.",
    raw_layer="bronze",
    kept_layer="silver",
    tables=TABLES,
    derived=[identity_review, care_gap_a1c],
    parameters={
        **CODE_LISTS,
        "a1c_min": Parameter(2.0, "Lowest believable A1c, in percent"),
        "a1c_max": Parameter(20.0, "Highest believable A1c, in percent"),
        "glucose_min": Parameter(40.0, "Lowest A1c value that is read as glucose in mg/dL"),
        "glucose_max": Parameter(600.0, "Highest A1c value that is read as glucose in mg/dL"),
        "a1c_mmol_max": Parameter(195.0, "Up to this, a value could also be an A1c in mmol/mol, so its unit must say"),
        "max_age": Parameter(120, "Highest believable age, in completed years"),
        "gap_days": Parameter(365, "Days after an A1c test at which the next is overdue"),
    },
    headlines=HEADLINES,
    look_alikes=False,
    drill=DRILL,
    sample=Sample(
        write_export,
        size=120,
        unit="patients",
        flawless=True,
        write_night=write_night,
        formats={"fhir": as_bulk_export},
    ),
    forms=[Fhir()],
    joined_by={"patients": ["replaced_by", "replaces"]},
)
