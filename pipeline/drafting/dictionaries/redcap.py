"""A REDCap data dictionary, for an export with field names and raw codes."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import pyarrow.parquet as pq
from duckdb import DuckDBPyConnection

from pipeline.drafting.dictionaries.declaring import Declarer, declare_columns, found_in
from pipeline.drafting.dictionaries.questions import Question, plain
from pipeline.drafting.profile import TableProfile
from pipeline.engine.reading.raw import RawLayer
from pipeline.errors import DeliveryError
from pipeline.model.columns.types import Boolean, Code, Column, Date, Integer, Number, Text, Timestamp
from pipeline.model.declaration.feeds import File
from pipeline.model.names import loose, snake_case
from pipeline.model.rules.declared import Warn
from pipeline.model.settings.resolving import Settings
from pipeline.sqltext import name, raw_name

# How each header starts, as the web page and as the API write it.
HEADERS = {
    "name": ("variablefieldname", "fieldname"),
    "form": ("formname",),
    "type": ("fieldtype",),
    "label": ("fieldlabel",),
    "choices": ("choices", "selectchoices"),
    "validation": ("textvalidationtype",),
    "min": ("textvalidationmin",),
    "max": ("textvalidationmax",),
    "identifier": ("identifier",),
    "branching": ("branchinglogic",),
    "required": ("requiredfield",),
}
TYPES: dict[str, type[Column]] = {"yesno": Boolean, "truefalse": Boolean, "calc": Number, "slider": Integer}
VALIDATIONS: dict[str, type[Column]] = {
    "datetime": Timestamp, "date": Date, "int": Integer, "number": Number, "float": Number, "zipcode": Code,
    "postalcode": Code, "phone": Code, "ssn": Code, "mrn": Code,
}  # fmt: skip
IDENTIFYING = ("email", "phone", "ssn", "mrn", "zipcode", "postalcode")
# A project has its own codes for "no value", which its dictionary does not list. These are HL7's, which REDCap offers.
MISSING_CODE = re.compile(
    r"NI|INV|UNK|NASK|ASKU|NAVU?|MSK|NA|NP|QS|QI|TRC|UNC|DER|[PN]INF|OTH|-9{2,}\d?|-([5-8])\1{2,}"
)
NOT_COMPLETED = "[not completed]"
STATUSES = {"0": "Incomplete", "1": "Unverified", "2": "Complete"}
# A blank equals nothing, so the rows that are no repeats get a value to be compared by.
OF_THE_KEY = [
    Text("redcap_event_name", required=True, safe=True),
    Text("redcap_repeat_instrument", parse="coalesce(raw.redcap_repeat_instrument, '')", safe=True),
    Integer("redcap_repeat_instance", parse="try_cast(coalesce(raw.redcap_repeat_instance, '0') AS BIGINT)"),
]


def apply(
    db: DuckDBPyConnection, path: Path, tables: Sequence[TableProfile], settings: Settings, scratch: Path
) -> None:
    fields = [field for field in _fields(path, settings, scratch) if field["name"] and field["type"] != "descriptive"]
    for table in tables:
        questions = list(map(_question, fields))
        if questions and found_in(table, questions[:1]):
            _declare(db, table, questions)


def _fields(path: Path, settings: Settings, scratch: Path) -> Iterator[dict[str, str]]:
    facts = RawLayer(raw := scratch / ".dictionary.parquet").write([File.at(path)], None, settings)
    rows = pq.read_table(raw).to_pylist()
    headers = facts["headers"].items()
    columns = {key: next((c for c, h in headers if loose(h).startswith(starts)), "") for key, starts in HEADERS.items()}
    if not (columns["name"] and columns["type"]):
        raise DeliveryError(
            f"{path.name} is no REDCap data dictionary, with the columns 'Variable / Field Name' and 'Field Type', "
            "and no XLSForm, with a sheet 'survey'."
        )
    for row in rows:
        if row["_line"]:
            raise DeliveryError(f"{path.name}, row {row['_row']}, cannot be split into its columns; download it again.")
        yield {key: (row.get(column) or "").strip() for key, column in columns.items()}


def _question(field: dict[str, str]) -> Question:
    type, validation = field["type"].lower(), field["validation"].lower()
    kind = TYPES.get(type) or next((kind for start, kind in VALIDATIONS.items() if validation.startswith(start)), Text)
    question = Question(field["name"], plain(field["label"]), kind, [field["name"]], form=field["form"])
    question.identifying = field["identifier"].lower()[:1] in ("y", "1") or validation.startswith(IDENTIFYING)
    if validation.endswith("comma_decimal"):
        question.options_of_column["decimal_mark"] = ","
    question.required = "true()" if field["required"].lower()[:1] in ("y", "1") else ""
    question.relevant = [field["branching"]] if field["branching"] else []
    if type in ("radio", "dropdown", "checkbox"):
        pairs = (each.partition(",") for each in re.split(r"\||\n|\\n", field["choices"]) if each.strip())
        question.choices = {code.strip(): plain(label) for code, _, label in pairs}
    if type == "checkbox":
        question.headers = []
        question.option_headers = {
            c: [f"{question.name}___{re.sub(r'[^a-z0-9]', '_', c.lower())}"] for c in question.choices
        }
    limits = (field["min"] or "0", field["max"] or "100") if type == "slider" else (field["min"], field["max"])
    sides = [side for side in zip(limits, (">=", "<="), ("below", "above"), strict=True) if side[0]]
    if sides:
        question.constraint = " and ".join(f". {sign} {_as_logic(limit)}" for limit, sign, _ in sides)
        question.when_broken = "is " + " or ".join(f"{word} {limit}" for limit, _, word in sides)
    return question


def _as_logic(limit: str) -> str:
    return f"{limit}()" if limit in ("today", "now") else limit if limit.startswith("[") else f"'{limit}'"


def _declare(db: DuckDBPyConnection, table: TableProfile, questions: Sequence[Question]) -> None:
    def sampled(column: str) -> set[str]:
        query = f"SELECT DISTINCT {name(column)}::VARCHAR FROM {name(table.name)}"
        return {text for (text,) in db.execute(query).fetchall()} if table.column(column) else set()

    repeating = sampled("redcap_repeat_instrument")
    # R writes a field of 0 and 1 as FALSE and TRUE.
    logical = {q.name for q in questions if set(q.choices) == {"0", "1"} and sampled(q.name) & {"true", "false"}}
    forms = dict.fromkeys(question.form for question in questions)
    statuses = [Question(f"{form}_complete", headers=[f"{form}_complete"], choices=STATUSES) for form in forms]
    record = questions[0]
    record.kind, record.required = Code, ""
    statuses += [
        Question(each, kind=Timestamp, headers=[each], options_of_column={"missing": [NOT_COMPLETED]})
        for each in (f"{form}_timestamp" for form in forms)
        if not any(question.name == each for question in questions)
    ]
    codes = _missing_codes(db, table, questions[1:])
    for question in questions[1:]:
        if own := [code for code in codes if code not in question.choices]:
            question.options_of_column["missing"] = own
    if codes:
        table.notes.append(f"Taken to be the project's codes for missing data, in every field: {', '.join(codes)}.")
    declare_columns(table, [*questions, *(status for status in statuses if found_in(table, [status]))])
    assert record.column
    for question in (question for question in questions if question.name in logical and question.column):
        assert isinstance(question.column, Text)
        values = question.values
        table.put(replace(question.column, values=values | {"false": values["0"], "true": values["1"]}))
    key = [
        replace(record.column, required=True, deidentify="person"),
        *(column for column in OF_THE_KEY if table.column(column.name)),
    ]
    table.key = [table.put(column).name for column in key]
    declarer = Declarer(db, table, Warn)  # REDCap itself lets a person save such a value.
    for question in questions:
        same_row = (
            q for q in questions if q is record or q.form == question.form or not {q.form, question.form} & repeating
        )
        form = [each for each in questions[1:] if each.form == question.form]
        declarer.add_rules(question, {each.name: each for each in same_row}, partial(_begun, table, form))


def _missing_codes(db: DuckDBPyConnection, table: TableProfile, questions: Sequence[Question]) -> list[str]:
    """Finds the codes for missing data: those that stand where a number, date or choice should, or have their own
    checkbox.
    """
    found = set[str]()
    for question in questions:
        texts = []
        if question.option_headers:
            boxes = (table.header_of(column).partition("___") for column in table.columns)
            texts = [code.upper().replace("_", "-") for field, _, code in boxes if field == question.name]
        elif (column := table.column(snake_case(question.name))) and (
            question.choices or question.kind not in (Text, Code)
        ):
            query = f"SELECT DISTINCT {raw_name(column.name)} AS t FROM {name(table.name)} WHERE t NOT NULL"
            texts = [text for (text,) in db.execute(query).fetchall()]
        chosen = {code.upper() for code in question.choices}
        found.update(text for text in texts if MISSING_CODE.fullmatch(text) and text not in chosen)
    return sorted(found)


def _begun(table: TableProfile, form: Sequence[Question]) -> str:
    """A row has only the forms of its event, and an untouched form is exported as incomplete."""
    begun, status = snake_case(f"{form[0].form}_begun"), table.column(snake_case(f"{form[0].form}_complete"))
    if not table.column(begun):
        texts = [f"raw.{question.column.name}" for question in form if question.column]
        texts += [f"nullif(raw.{c.name}, '0')" for c in (*(o for q in form for o in q.options.values()), status) if c]
        table.columns.append(Boolean(begun, sql=f"coalesce({', '.join(texts)}) IS NOT NULL", publish=False, safe=True))
    return begun
