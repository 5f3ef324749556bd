"""An XLSForm, for what ODK Central or Kobo exports from it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from duckdb import DuckDBPyConnection
from pyxform.errors import PyXFormError
from pyxform.xls2json import parse_file_to_json

from pipeline.drafting.dictionaries.declaring import Declarer, declare_columns, found_in
from pipeline.drafting.dictionaries.questions import Question, plain
from pipeline.drafting.profile import TableProfile
from pipeline.errors import DeliveryError
from pipeline.model.columns.types import Code, Column, Date, Integer, Number, Text, Timestamp
from pipeline.model.rules.declared import Exclude, Quarantine, References
from pipeline.sqltext import name

Element = Mapping[str, Any]
"""A question or a group, as pyxform describes it."""

TYPES: dict[str, type[Column]] = {
    "integer": Integer, "int": Integer, "decimal": Number, "range": Number, "date": Date, "today": Date,
    "datetime": Timestamp, "start": Timestamp, "end": Timestamp, "barcode": Code, "phonenumber": Code,
}  # fmt: skip
IDENTIFYING = (
    "geopoint",
    "geotrace",
    "geoshape",
    "gps",
    "start-geopoint",
    "phonenumber",
    "username",
    "email",
    "deviceid",
    "simserial",
    "subscriberid",
    "photo",
    "image",
    "audio",
    "video",
)
REJECTED = {"ReviewState": "('rejected')", "_validation_status": "('validation_status_not_approved', 'Not Approved')"}
"""In ODK Central, and in Kobo."""
# A row's own id, and the column in which a repeat's rows name it: in ODK Central, and two ways in Kobo.
LINKS = [("KEY", "PARENT_KEY"), ("_uuid", "_submission__uuid"), ("_index", "_parent_index"), ("meta/instanceID", "")]


@dataclass
class Level:
    """The form itself, or a repeat group. Each is one table."""

    name: str
    parent: "Level | None" = None
    questions: list[Question] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    today: Question | None = None
    table: TableProfile | None = None


def apply(db: DuckDBPyConnection, path: Path, tables: Sequence[TableProfile]) -> None:
    try:
        form = parse_file_to_json(str(path))
    except PyXFormError as error:
        raise DeliveryError(f"{path.name} is not a valid XLSForm: {' '.join(str(error).split())}") from None
    levels = [root := Level("the form")]
    levels += _read(form, form.get("choices", {}), root, [], [])
    for level in levels:
        free = [table for table in tables if not table.is_from_a_dictionary and found_in(table, level.questions)]
        level.table = table = max(free, key=lambda table: found_in(table, level.questions), default=None)
        if not table:
            tables[0].notes.append(f"No sample has the rows of {level.name}, so its rules are left out.")
            continue
        table.notes += level.notes
        declare_columns(table, level.questions)
        declarer = Declarer(db, table, Quarantine, level.today.column if level.today else None)
        for question in level.questions:
            declarer.add_rules(question, {each.name: each for each in level.questions})
    for level in levels:
        _link(level, [each.table for each in levels if each.parent is level and each.table])
    if root.table:
        _exclude_rejected(root.table, [level.table for level in levels[1:] if level.table])


def _read(group: Element, lists: Element, level: Level, path: list[str], relevant: list[str]) -> Iterator[Level]:
    """Adds the group's questions to the level, and yields the repeats within it."""
    for element in group.get("children", ()):
        bind, type, own_path = element.get("bind", {}), element["type"].lower(), [*path, element["name"]]
        asked = [*relevant, *filter(None, [bind.get("relevant")])]
        if type == "repeat":
            yield (repeat := Level(f"the repeat {element['name']}", level))
            repeat.notes += [
                f"Not translated: the skip logic of {repeat.name}, which is in its parent: {e}" for e in asked
            ]
            yield from _read(element, lists, repeat, own_path, [])
        elif type == "group" and element["name"] != "meta":
            yield from _read(element, lists, level, own_path, asked)
        elif type not in ("note", "group") or bind.get("constraint") or bind.get("required"):
            level.questions.append(question := _question(element, lists, own_path, level))
            question.relevant = asked
            level.today = level.today or (question if type in ("today", "start") else None)


def _question(element: Element, lists: Element, path: list[str], level: Level) -> Question:
    bind, type = element.get("bind", {}), element["type"].lower()
    headers = [mark.join(path[start:]) for start in range(len(path)) for mark in "/-"]
    question = Question(element["name"], plain(element.get("label")), TYPES.get(type, Text), headers)
    question.identifying = type in IDENTIFYING
    required = str(bind.get("required", "no")).strip()
    question.required = {"yes": "true()", "true": "true()", "no": "", "false": "", "false()": ""}.get(
        required.lower(), required
    )
    question.constraint = bind.get("constraint", "")
    if said := plain(bind.get("jr:constraintMsg")):
        question.when_broken += f": {said.rstrip('.')}"
    if type.startswith("select"):
        choices = element.get("choices") or lists.get(element.get("list_name", element.get("itemset")), ())
        question.choices = {str(choice["name"]): plain(choice.get("label")) for choice in choices}
        if not choices:
            level.notes.append(f"Not translated: the choices of {question.name}, which are not in the form itself.")
        if element.get("choice_filter"):
            level.notes.append(f"Not translated: the choice filter of {question.name}: {element['choice_filter']}")
        if "all that apply" in type or "multiple" in type:
            question.option_headers = {code: [f"{header}/{code}" for header in headers] for code in question.choices}
    return question


def _headed(owner: TableProfile, header: str) -> Column | None:
    return next((column for column in owner.columns if owner.header_of(column) == header), None)


def _exclude_rejected(root: TableProfile, repeats: Sequence[TableProfile]) -> None:
    """Excludes rejected submissions, and the rows of their repeats, whose ids in ODK Central start with the
    submission's.
    """
    for header, words in REJECTED.items():
        says = "A reviewer rejected the submission"
        if column := _headed(root, header):
            root.rules.insert(0, Exclude("rejected", f"raw.{column.name} IN {words}", says=says))
        for repeat in repeats if column else ():
            if own := _headed(repeat, f"_submission_{header}"):
                repeat.rules.insert(0, Exclude("rejected", f"raw.{own.name} IN {words}", says=says))
            elif column and (parent := _headed(repeat, "PARENT_KEY")) and (key := _headed(root, "KEY")):
                repeat.consults.append(f"raw.{root.name}")
                rejected = f"FROM {name('raw')}.{root.name} WHERE {name(column.raw_name)} IN {words}"
                when = (
                    f"(_batch, split_part({parent.name}, '/', 1)) IN (SELECT _batch, {name(key.raw_name)} {rejected})"
                )
                repeat.rules.insert(0, Exclude("rejected", when, says=says))


def _link(level: Level, children: Sequence[TableProfile]) -> None:
    if not (table := level.table):
        return

    # A submission's uuid names no row of a repeat.
    links = [(own, theirs) for own, theirs in LINKS if _headed(table, own) and not (level.parent and own == "_uuid")]
    usable = [link for link in links if all(_headed(child, link[1]) for child in children)] or links
    for own, theirs in usable[:1]:
        table.key = [table.put(_as_id(_headed(table, own))).name]
        for child, column in ((child, column) for child in children if (column := _headed(child, theirs))):
            says = f"The row of {table.name} that it belongs to is missing"
            child.rules.append(
                References("no_parent", child.put(_as_id(column)).name, table.name, among="delivered", says=says)
            )


def _as_id(column: Column | None) -> Column:
    assert column
    return Code(column.name, header=column.header, required=True)
