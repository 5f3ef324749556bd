"""Rules for what only FHIR can say. A CSV export has none of their columns."""

from pipeline import Exclude, Quarantine, Unique, Warn
from pipeline.model.columns.types import Column
from pipeline.model.rules.declared import LookUp, Rule
from pipeline.model.rules.implied import ALREADY_LOADED, MISSING

IS_VOID = "status IN ('entered-in-error', 'refuted', 'not-done')"
VOID = Exclude(
    "void",
    IS_VOID,
    column="status",
    says="The sender says that it was entered in error, refuted or not done",
    cause="A clinician withdrew the entry",
    fix="Nothing",
)

EXACT_COPY = Exclude(
    ALREADY_LOADED.id,
    "is_copy",
    says="The delivery has the same resource before it",
    cause="Two exports were joined, or two Bundles share it",
    fix="Nothing: the first copy was read",
)

OF_FHIR = [
    Quarantine(
        "wrong_type",
        "wrong_type IS NOT NULL",
        says="An element of the resource is not of the type that FHIR R4 gives it",
        cause="Another version of FHIR, or an export that was edited by hand",
        fix="Ask for an R4 export; the finding's value names the element",
    ),
    Warn(
        "partial_date",
        "partial_date IS NOT NULL",
        says="A date has no day or no month, and was taken as the first",
        cause="The sender knows no more",
        fix="Nothing, but ages and intervals from that date are rough",
    ),
]

UNKNOWN_MEDICATION = LookUp(
    "unknown_medication",
    "medication_id",
    "medication_codes",
    by="resource_id",
    take=["code", "description"],
    where="raw.code IS NULL",
    says="The request refers to a Medication that has not been delivered",
    cause="The export left out the type Medication",
    fix="Ask for that type; until it comes, Gold knows the drug only by its name",
)

UNKNOWN_ENCOUNTER = LookUp(
    "unknown_encounter",
    "encounter_id",
    "encounters",
    by="encounter_id",
    where="raw.resource_id IS NOT NULL",
    says="The encounter that it refers to is not in Silver",
    cause="The export left out the type Encounter or older encounters, or the encounter is quarantined",
    fix="The rows are kept, and Gold does not need their encounters. For joins, ask the sender for them",
)


def by_identifier(what: str) -> LookUp:
    return LookUp(
        "unknown_identifier",
        f"{what}_identifier",
        f"{what}s",
        by="identifiers",
        among_several=True,
        take=[f"{what}_id"],
        says=f"It names its {what} by an identifier that no {what} has, or that several have",
        cause="That record was not exported, or two records share the identifier",
        fix=f"Ask the sender for the {what}, or to tell the two apart",
    )


def dated_by(column: Column) -> list[Rule]:
    """Returns the rules for a missing date. A CSV export needs it, and FHIR R4 makes it optional."""
    return [
        Quarantine(
            MISSING,
            f"raw.{column.name} IS NULL AND dated_by IS NULL",
            column=column.name,
            says=f"{column.header} is empty",
            cause="The field was skipped, or the export dropped it",
        ),
        Warn(
            "undated",
            f"dated_by = 'nothing' AND raw.{column.name} IS NULL",
            column=column.name,
            says="The resource has no date, and is kept without one",
            cause="FHIR lets the sender leave it out",
            fix="Ask the sender for it. Meanwhile a diagnosis or drug counts in Gold, and a test or visit does not",
        ),
        Warn(
            "undated",
            "dated_by <> 'nothing'",
            column="dated_by",
            says="The resource does not say on which day it happened, so another of its elements stands in",
            cause="FHIR lets the sender leave it out",
            fix="Nothing, but intervals from that date are rough. The finding's value names the element",
        ),
    ]


def repeated_resource(*also: str) -> Unique:
    return Unique(
        "repeated_resource",
        ["resource_id", *also],
        prefer="last_updated DESC NULLS LAST",
        says="The resource was delivered more than once, in different versions",
        cause="Two exports were joined",
        fix="Nothing: its newest copy is kept",
    )
