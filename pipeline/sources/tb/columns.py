"""How each box and oval of the form is read."""

from collections.abc import Iterator
from typing import Literal

from pipeline import Boolean, Code, Date, Integer, Number, Text
from pipeline.model.columns.types import Column
from pipeline.sources.tb import form
from pipeline.sqltext import literal

# The only fields without which no line could be kept. Any other may be absent, and is then reported.
ESSENTIAL = ("tb_reg_date", "tb_reg_number")
# These give a place in a book, and say nothing of who is written there.
_PAGE, _LINE = "[A-Z][0-9]{8}", r"[0-9]{1,2}(\.0)?"


def written(box: str) -> str:
    """A box's text without the empty boxes at either end, or null if all are empty."""
    return f"nullif(trim(raw.{box}, '_ '), '')"


def digits(box: str) -> str:
    return f"try_cast(regexp_extract(raw.{box}, '^[_ ]*(\\d+)(\\.0)?[_ ]*$', 1) AS BIGINT)"


def marks(group: form.Group) -> str:
    """The labels of the marked ovals, as a list."""
    marked = {group.oval(option): label for option, label in group.labels.items()}
    if group.field == "age_unit":
        marked = {f"{oval} OR upper(age_unit_text) = '{label}'": label for oval, label in marked.items()}
    labels = ", ".join(f"CASE WHEN {mark} THEN {literal(label)} END" for mark, label in marked.items())
    return f"list_filter([{labels}], lambda label: label IS NOT NULL)"


def _oval(name: str, *aliases: str) -> Boolean:
    marked = f"coalesce(lower(raw.{name}) IN ('true', 't', '1', '1.0', 'yes'), false)"
    # An export has the age unit as ovals or as text, never both.
    optional: bool | Literal["unreported"] = "unreported" if name.startswith("age_unit") else True
    return Boolean(name, aliases=aliases, parse=marked, optional=optional, if_invalid="ignore", publish=False)


def _groups() -> Iterator[Column]:
    yield Text("age_unit_text", header="age_unit", optional="unreported", publish=False, safe="[YMym]")
    for group in form.GROUPS:
        for option in group.labels:
            yield _oval(group.oval(option), *([option] if option.startswith(("regimen_", "dst_")) else []))
        only_mark = f"CASE WHEN len({marks(group)}) = 1 THEN {marks(group)}[1] END"
        yield Text(group.field, sql=only_mark, values=list(group.labels.values()))


def _smears() -> Iterator[Column]:
    labels = ["Negative", "1+", "2+", "3+", *"123456789", "Invalid"]
    for result, plus in form.SMEARS.items():
        digit = digits(result)
        label = f"""CASE WHEN {digit} = 0 THEN 'Negative'
                         WHEN {digit} <= 3 AND {_oval(plus).parse} THEN {digit} || '+'
                         WHEN {digit} <= 9 THEN {digit}::VARCHAR
                         WHEN {written(result)} IS NOT NULL THEN 'Invalid' END"""
        yield _oval(plus)
        misspelt = ["smea_result_5"] if result == "smear_result_5" else []
        yield Text(result, aliases=misspelt, parse=label, values=labels, optional=True, if_invalid="ignore")


COLUMNS: list[Column] = [
    Code("page_id", header="Page_ID", required=True, safe=_PAGE, deidentify="omit"),
    Text(
        "record_number",
        header="Record_number",
        required=True,
        if_invalid="ignore",
        parse=r"regexp_replace(raw.record_number, '\.0+$', '')",
        safe=_LINE,
        deidentify="omit",
    ),
    Text("record_identifier", sql="page_id || '-' || record_number", safe=f"{_PAGE}-{_LINE}"),
    Text("book_number", sql="substr(raw.page_id, 2, 5)", in_raw=True, safe="[0-9]{5}", deidentify="pseudonym"),
    Text("page_number", sql="substr(raw.page_id, 7, 3)", in_raw=True, safe="[0-9]{3}", deidentify="omit"),
    _oval("discard_row"),
    _oval("discard_page"),
    *(
        Text(
            name,
            missing=[blank],
            optional=name not in ESSENTIAL,
            identifying=True,
            deidentify="person" if name in ESSENTIAL else None,
        )
        for name, blank in form.BLANK_NUMBERS.items()
    ),
    *(Text(name, optional=True, identifying=True) for name in form.PERSONAL),
    *(
        Date(name, century=2000, missing=form.BLANK_DATES, optional=name not in ESSENTIAL, if_invalid="ignore")
        for name in (*form.KEY_DATES, *form.OTHER_DATES)
    ),
    Integer("participant_age", parse=digits("participant_age"), optional=True, if_invalid="ignore"),
    *_groups(),
    Number("age_years", sql="CASE age_unit WHEN 'Y' THEN participant_age WHEN 'M' THEN participant_age / 12 END"),
    Text(
        "treatment_regimen_other",
        parse="nullif(trim(regexp_replace(raw.treatment_regimen_other, '[_ ]+', ' ', 'g')), '')",
        optional=True,
        if_invalid="ignore",
    ),
    *_smears(),
]
