"""Turns questions into a sampled table's columns and rules."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from typing import Any

import duckdb
from duckdb import DuckDBPyConnection

from pipeline.drafting.dictionaries.expressions import Translator, Untranslatable
from pipeline.drafting.dictionaries.questions import Question
from pipeline.drafting.profile import TableProfile, is_identifying, rule_id
from pipeline.drafting.suggestions import in_sql
from pipeline.model.columns.types import Boolean, Column, Text
from pipeline.model.names import loose, snake_case
from pipeline.model.rules.declared import RowRule, Rule, Warn
from pipeline.sqltext import fill, literal, name, raw_name, words_in

_PERSONAL_LABEL = re.compile(r"(?i)\b((tele|cell ?)?phone|mobile|to call|whatsapp|date of (birth|death)|national id)\b")


def found_in(table: TableProfile, questions: Sequence[Question]) -> int:
    headers = {loose(table.header_of(column)) for column in table.columns}
    return sum(any(loose(header) in headers for header in _headers(question)) for question in questions)


def _headers(question: Question) -> list[str]:
    return [*question.headers, *(header for each in (question.option_headers or {}).values() for header in each)]


def declare_columns(table: TableProfile, questions: Sequence[Question]) -> None:
    """A column that no question accounts for stays as it was guessed."""
    table.columns = [column for column in table.columns if column.if_invalid != "warn"]  # Second readings of a header.
    wanted: list[tuple[Question, str | None, list[str]]] = [(each, None, each.headers) for each in questions]
    wanted += [(each, code, headers) for each in questions for code, headers in (each.option_headers or {}).items()]
    free, places = {table.header_of(c): at for at, c in enumerate(table.columns)}, dict[int, int]()
    for spelled in (str.lower, loose):  # An exact match wins: signs/other is not signs_other.
        for number, (_, _, headers) in enumerate(wanted):
            matches = (cell for header in headers for cell in free if spelled(cell) == spelled(header))
            if number not in places and (cell := next(matches, None)):
                places[number] = free.pop(cell)
    taken = {table.columns[at].name for at in free.values()}
    for number, at in sorted(places.items()):
        (question, code, _), guessed = wanted[number], table.columns[at]
        own = snake_case(
            question.name if code is None else f"{question.name}_{'minus' if code.startswith('-') else ''}_{code}"
        )
        tried = (own, f"{own}_ticked" if code else guessed.name, *(f"{own}_{n}" for n in range(2, len(wanted) + 9)))
        taken.add(column_name := next(each for each in tried if each not in taken))
        header = table.header_of(guessed)
        options: dict[str, Any] = {"header": None if header == column_name else header, "optional": guessed.optional}
        if code is None:
            question.column = table.columns[at] = _column(column_name, question, guessed, options)
        else:
            options |= {"identifying": question.identifying, "about": question.choices[code]}
            if question.column:  # ODK Central writes 0 for each choice of a question that was skipped.
                options["if_invalid"] = "ignore"
                options["optional"] = "unreported"  # It exports the column only while some submission has the choice.
                answer = f"raw.{question.column.name}"
                is_ticked = f"coalesce(hp_boolean(raw.{column_name}), {literal(code)} IN string_split({answer}, ' '))"
                options["parse"] = f"CASE WHEN {answer} IS NOT NULL THEN {is_ticked} END"
            question.options[code] = table.columns[at] = Boolean(column_name, **options)
    # An export may spread one answer over several columns, as it does a geopoint over four.
    starts = tuple(
        f"{header}{mark}".lower() for q in questions if q.identifying for header in q.headers for mark in "-/_"
    )
    for header, at in free.items():
        if header.lower().lstrip("_").startswith(starts):
            table.columns[at] = replace(table.columns[at], identifying=True)
    table.is_from_a_dictionary = True
    if absent := [question.name for question in questions if not question.is_delivered]:
        table.notes.append(f"The sample lacks these fields, so they and their rules are left out: {', '.join(absent)}.")


def _column(column_name: str, question: Question, guessed: Column, options: dict[str, Any]) -> Column:
    is_closed = bool(question.choices) or question.kind is Boolean
    is_personal = guessed.identifying or is_identifying(column_name) or _PERSONAL_LABEL.search(question.label)
    options["identifying"] = question.identifying or bool(is_personal and not is_closed)
    options["about"] = question.label if loose(question.label) != loose(column_name) else ""
    options |= question.options_of_column
    if question.choices and question.option_headers is None:
        values = question.values
        return Text(column_name, values=list(values) if list(values) == list(values.values()) else values, **options)
    return question.kind(column_name, **options)


@dataclass(frozen=True)
class Declarer:
    db: DuckDBPyConnection
    table: TableProfile
    strict: type[RowRule]
    """For a broken constraint or a missing answer."""
    today: Column | None = None

    def add_rules(self, question: Question, in_row: Mapping[str, Question], begun: Callable[[], str] = str) -> None:
        """Adds a question's rules. `begun` gives the condition under which the row has the question's form at all."""
        if question.is_delivered:
            translator = Translator(in_row, question, self.today)
            self.table.rules += self._rules(question, translator, begun)

    def _rules(self, question: Question, translator: Translator, begun: Callable[[], str]) -> Iterator[Rule]:
        column = question.column or next(iter(question.options.values()))
        label, answered = column.name if question.column else snake_case(question.name), translator.answered(question)

        def rule(kind: type[RowRule], prefix: str, when: str, says: str) -> Rule:
            return kind(rule_id(prefix, label), when, column=column.name, says=f"{label} {says}")

        if question.column and question.option_headers:
            unknown = f"NOT list_has_all({literal(list(question.choices))}, {translator.ticked(question)})"
            yield rule(self.strict, "choices", unknown, "has an answer that is no choice")
        if question.constraint and (holds := self._translated(translator, "constraint", question.constraint)):
            is_read = f"{in_sql(column)} IS NOT NULL" if question.column else answered
            # Plain comparisons of the answer alone are null just when it is blank.
            is_plain = words_in(holds) <= {column.name, "and", "or", "date", *re.findall(r"\d+", holds)}
            broken = f"NOT ({holds})" if is_plain else f"{is_read} AND ({holds}) IS NOT TRUE"
            yield rule(self.strict, "constraint", broken, question.when_broken)
        conditions = [self._translated(translator, "skip logic", expression) for expression in question.relevant]
        if asked := " AND ".join(filter(None, conditions)):
            yield rule(Warn, "skipped", f"{answered} AND ({asked}) IS NOT TRUE", "is answered, but was to be skipped")
        if question.required and not all(conditions):
            self.table.notes.append(f"Not translated: that {question.name} is required, since its skip logic is not.")
        elif question.required and (required := self._translated(translator, "requirement", question.required)):
            blank = f"raw.{column.name} IS NULL" if question.column else f"NOT ({answered})"
            when = " AND ".join(filter(None, (blank, begun(), asked, "" if required == "true" else required)))
            yield rule(self.strict, "required", when, "is required, and is blank")

    def _translated(self, translator: Translator, what: str, expression: str) -> str | None:
        try:
            sql = translator.condition(expression).enclosed
            read = [column for column in self.table.columns if column.name in words_in(sql)]
            row = "".join(f", NULL::{c.sql_type} AS {name(c.name)}, '' AS {raw_name(c.name)}" for c in read)
            self.db.execute(f"SELECT {fill(sql, {'as_of': date.today()})} FROM (SELECT 1{row})")
        except (Untranslatable, duckdb.Error) as error:
            why = error if isinstance(error, Untranslatable) else "DuckDB cannot run it"
            self.table.notes.append(f"Not translated: the {what} of {translator.itself.name}, as {why}: {expression}")
            return None
        return sql
