"""Which lines are not patients, and what is wrong with those that are. An Error quarantines; a Warning keeps."""

from pipeline import Exclude, Quarantine, Unique, Warn
from pipeline.model.rules.declared import Rule
from pipeline.sources.tb import form
from pipeline.sources.tb.columns import digits, marks, written

MISREAD = "Unclear handwriting, a slip of the pen, or an OCR misreading"
COMPARE = "Compare the field with the page in the book, and correct both"

_BOOKS = "intermediary.books_with_locations"
_DISCARDED = "(discard_row OR discard_page)"
_UNREGISTERED = "(raw.tb_reg_date IS NULL OR tb_reg_number IS NULL)"
_ENTRIES = " OR ".join([
    *(f"raw.{field} IS NOT NULL" for field in (*form.BLANK_NUMBERS, *form.KEY_DATES, *form.OTHER_DATES)),
    *(f"{written(box)} IS NOT NULL" for box in ("participant_age", *form.SMEARS, *form.PERSONAL)),
    *(group.oval(option) for group in form.GROUPS for option in group.labels),
])  # fmt: skip


def _possible_patient(field: str, is_blank: str, words: str) -> Rule:
    return Exclude(
        "possible_patient",
        f"NOT {_DISCARDED} AND {is_blank} AND ({_ENTRIES})",
        column=field,
        says=f"The line lacks its {words} but has other entries, so it may be a real patient",
        cause="Staff left the date or number to be filled in later",
        fix="Complete the line in the book, and scan the page again",
    )


EXCLUSIONS: list[Rule] = [
    Exclude("discard_row", "discard_row", says="The line is struck out", cause="Staff wrote it again elsewhere"),
    Exclude("discard_page", "discard_page", says="The page is struck out", cause="Staff wrote it again elsewhere"),
    Exclude("blank_reg_date", "raw.tb_reg_date IS NULL", says="There is no registration date", cause="An unused line"),
    Exclude("blank_reg_number", "tb_reg_number IS NULL", says="There is no TB number", cause="An unused line"),
    _possible_patient("tb_reg_date", "raw.tb_reg_date IS NULL", "date"),
    _possible_patient("tb_reg_number", "tb_reg_number IS NULL", "TB number"),
]


def _check(
    severity: type[Quarantine | Warn], tag: str, field: str, when: str, says: str, value: str | None = None
) -> Rule:
    return severity(tag, when, column=field, value=value, says=says, cause=MISREAD, fix=COMPARE)


def _invalid_date(severity: type[Quarantine | Warn], field: str) -> Rule:
    when = f"raw.{field} IS NOT NULL AND {field} IS NULL"
    return _check(severity, "invalid-date-check", field, when, f"{field} is not a date")


def _over_number(aggregate: str) -> str:
    patients = f"FILTER (NOT {_DISCARDED} AND NOT {_UNREGISTERED})"
    return f"{aggregate}(record_identifier) {patients} OVER (PARTITION BY tb_reg_number)"


CHECKS: list[Rule] = [
    *(
        _check(
            Warn,
            "invalid-number-check",
            box,
            f"{written(box)} IS NOT NULL AND {digits(box)} IS NULL",
            f"{box} is not a whole number",
        )
        for box in ("participant_age", *form.SMEARS)
    ),
    *(_invalid_date(Quarantine, field) for field in form.KEY_DATES),
    *(_invalid_date(Warn, field) for field in form.OTHER_DATES),
    *(
        Warn(
            "multiple-answer-selected-check",
            f"{group.field} IS NULL AND len({marks(group)}) > 1",
            column=group.field,
            value=f"array_to_string({marks(group)}, ', ')",
            says=f"Several answers are marked for {group.field}",
            cause="A wrong mark was crossed out, and the scanner saw both",
            fix=COMPARE,
        )
        for group in form.GROUPS
    ),
    Quarantine(
        "clinical-logic-check",
        "dst_result_dst_res AND treatment_regimen_regimen_stan",
        column="treatment_regimen",
        value="'2RHZE/4RH, RIF Resistant Detected'",
        says="Rifampicin resistance is detected, and the patient is on the standard regimen",
        cause="A wrong oval, or a patient whose regimen was not changed",
        fix="Check this patient's regimen now",
        urgent=True,
    ),
    Unique(
        "duplicate-record-check",
        ["record_identifier"],
        keep="last",
        among="delivered",
        says="A later scan of this line is in the delivery",
        cause="The page was scanned twice",
        fix="Nothing: the last scan is used",
    ),
    *(
        _check(Warn, "plausibility-check", field, f"{field} > $as_of", f"{field} is in the future")
        for field in (*form.KEY_DATES, *form.OTHER_DATES)
    ),
    _check(
        Warn, "plausibility-check", "outcome_date", "outcome_date < tb_reg_date", "The outcome is before registration"
    ),
    _check(Warn, "plausibility-check", "participant_age", "age_years > $max_age", "The age is too high to be true"),
    _check(
        Warn,
        "plausibility-check",
        "tb_reg_number",
        f"{_over_number('min')} <> {_over_number('max')}",  # Two scans of one line are not two records.
        "Another record has the same TB number",
    ),
    Warn(
        "unknown_sender",
        f"raw.book_number NOT IN (SELECT book_number FROM {_BOOKS}) AND EXISTS (FROM {_BOOKS})",
        column="book_number",
        says="The book is not among those that are listed",
        cause="The page's id was misread, or the book is new",
        fix="Compare the book's number with its cover. If it is right, have the book added to the list",
    ),
]
