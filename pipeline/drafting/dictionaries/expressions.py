"""Translates REDCap's logic and XLSForm's XPath into SQL. Whatever it is not sure of, it refuses."""

import operator
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal

from lark import Lark, LarkError, Token, Tree

from pipeline.drafting.dictionaries.questions import Question
from pipeline.drafting.suggestions import in_sql
from pipeline.model.columns.types import Boolean, Column, Date, Quantity
from pipeline.sqltext import literal

_PARSER = Lark(
    r"""
    ?start: either
    ?either: both | either _OR both -> any_of
    ?both: test | both _AND test -> all_of
    ?test: sum | sum COMPARED sum -> compare
    ?sum: product | sum PLUS product -> arithmetic
    ?product: atom | product TIMES atom -> arithmetic
    ?atom: NUMBER -> number | PLUS atom -> signed | TEXT -> text | FIELD -> field | "." -> itself | "(" either ")"
         | FUNCTION "(" (either ("," either)*)? ")" -> call
    _OR: /or\b|\|\|/i
    _AND: /and\b|&&/i
    COMPARED: /<>|!=|<=|>=|==?|<|>/
    PLUS: /[+-]/
    TIMES: /[*\/]|(div|mod)\b/
    NUMBER.2: /\d+(\.\d*)?|\.\d+/
    TEXT: /'[^']*'|"[^"]*"|\u2018[^\u2019]*\u2019|\u201c[^\u201d]*\u201d/
    FIELD: /\$\{[^}]+\}|(\[[^\]]+\])+/
    FUNCTION: /[A-Za-z_][\w:-]*(?=\s*\()/
    %ignore /\s+/
    """,
    parser="lalr",
)
_COMPARE: dict[str, Callable[..., bool]] = {
    "=": operator.eq, "<>": operator.ne, "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge,
}  # fmt: skip
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}
_OF_TEXTS = {"contains": "contains", "starts-with": "starts_with", "ends-with": "ends_with"}
_A_NUMBER = r"-?(\d+\.?\d*|\.\d+)"
_A_DATE = r"\d{4}-\d\d-\d\d( \d\d:\d\d(:\d\d)?)?"
_A_TIME = r"\d\d?:\d\d(:\d\d)?"
Kind = Literal["condition", "number", "text", "date", "choice", "ticks", "today"]


class Untranslatable(Exception):
    """An expression cannot be turned into SQL. The message says why."""


@dataclass(frozen=True)
class Value:
    sql: str
    kind: Kind
    constant: str | None = None
    question: Question | None = None
    is_compound: bool = False

    @property
    def enclosed(self) -> str:
        return f"({self.sql})" if self.is_compound else self.sql


@dataclass(frozen=True)
class Translator:
    """A blank makes a comparison null in SQL and false in a form, so `not` becomes IS NOT TRUE."""

    questions: Mapping[str, Question]
    """Those whose answers are in the same row."""
    itself: Question
    today: Column | None = None
    """The day on which the form was filled in."""

    def condition(self, expression: str) -> Value:
        try:
            return self._as(self._value(_PARSER.parse(expression)), "condition")
        except (LarkError, RecursionError):
            raise Untranslatable("its syntax is not understood") from None

    def answered(self, question: Question) -> str:
        if question.column:
            return f"raw.{question.column.name} IS NOT NULL"
        return f"true IN ({', '.join(map(in_sql, question.options.values()))}) IS TRUE"

    def ticked(self, question: Question) -> str:
        assert question.column
        return f"string_split({in_sql(question.column)}, ' ')"

    def _value(self, node: Tree[Token]) -> Value:
        tokens = [str(child) for child in node.children if isinstance(child, Token)]
        parts = [self._value(child) for child in node.children if isinstance(child, Tree)]
        match node.data:
            case "number":
                return Value(tokens[0], "number", tokens[0])
            case "text":
                return Value(literal(tokens[0][1:-1]), "text", tokens[0][1:-1])
            case "signed":
                sign, value = tokens[0].strip("+"), self._as(parts[0], "number")
                return Value(
                    sign + value.enclosed, "number", value.constant and sign + value.constant, is_compound=True
                )
            case "itself":
                return self._answer(self.itself)
            case "field":
                return self._field(tokens[0])
            case "any_of" | "all_of":
                word, sides = "OR" if node.data == "any_of" else "AND", [self._as(p, "condition") for p in parts]
                joined = f" {word} ".join(side.enclosed if word == "AND" else side.sql for side in sides)
                return Value(joined, "condition", is_compound=word == "OR")
            case "compare":
                return Value(
                    self._compare(parts[0], {"!=": "<>", "==": "="}.get(tokens[0], tokens[0]), parts[1]), "condition"
                )
            case "arithmetic":
                return self._arithmetic(parts[0], {"div": "/", "mod": "%"}.get(tokens[0], tokens[0]), parts[1])
        return self._call(tokens[0].lower(), parts)

    def _field(self, written: str) -> Value:
        named = re.fullmatch(r"\$\{(.+)\}|\[(\w+)(?:\((.+)\))?\]", written)
        question = self.questions.get(named[1] or named[2]) if named else None
        if not named or not question or not question.is_delivered:
            raise Untranslatable(f"{written} is not in the same row")
        if not named[3]:
            return self._answer(question)
        if named[3] not in question.options:
            raise Untranslatable(f"{written} is no choice")
        ticked = f"coalesce({in_sql(question.options[named[3]])}, false)"
        return Value(ticked, "choice", question=Question("", kind=Boolean))

    def _answer(self, question: Question) -> Value:
        if question.option_headers is not None or not question.column:
            return Value("", "ticks", question=question)
        column = question.column
        kind: Kind = "date" if isinstance(column, Date) else "number" if isinstance(column, Quantity) else "text"
        is_choice = question.choices or isinstance(column, Boolean)
        return Value(in_sql(column), "choice" if is_choice else kind, question=question)

    def _as(self, value: Value, kind: Kind) -> Value:
        if value.kind == kind:
            return value
        if kind == "number" and re.fullmatch(_A_NUMBER, value.constant or ""):
            return Value(str(value.constant), kind, value.constant, is_compound="-" in value.sql)
        if kind == "date" and re.fullmatch(_A_DATE, value.constant or ""):
            return Value(f"{'TIMESTAMP' if ':' in value.sql else 'DATE'} {value.sql}", kind)
        if (kind, value.kind) == ("date", "today") and self.today:
            return Value(f"{in_sql(self.today)}::DATE", kind)
        if value.kind == "today":
            raise Untranslatable("the export does not say on which day the form was filled in")
        if kind in ("number", "text") and value.question and value.kind == "choice":
            codes = " ".join(f"WHEN {sql} THEN {literal(code)}" for code, sql in _published(value.question).items())
            return self._as(Value(f"CASE {value.sql} {codes} END", "text"), kind)
        if (kind, value.kind) == ("number", "text"):
            return Value(f"try_cast({value.sql} AS DOUBLE)", kind)
        if kind == "text" and value.question and value.question.column:
            return Value(f"raw.{value.question.column.name}", kind)
        if kind == "text" and value.constant:
            return Value(literal(value.constant), kind, value.constant)
        raise Untranslatable(f"it uses a {value.kind} as a {kind}")

    def _compare(self, left: Value, sign: str, right: Value) -> str:
        if (left.constant is not None and right.constant is None) or left.kind == "today":
            left, sign, right = right, _MIRRORED.get(sign, sign), left
        if right.constant == "" and sign in ("=", "<>") and left.question:
            if left.kind == "ticks":
                return f"({self.answered(left.question)}) IS {'NOT TRUE' if sign == '=' else 'TRUE'}"
            return f"{left.sql} IS {'NOT NULL' if sign == '<>' else 'NULL'}"
        if left.kind == "choice" and left.question and right.constant is not None:
            return _among_choices(left.sql, left.question, sign, right.constant)
        if (left.kind, right.kind) == ("date", "today") and sign in ("<", "<=") and not self.today:
            return f"{left.enclosed}::DATE {sign} $as_of"  # What was past then is past now.
        if left.kind == "text" and sign not in ("=", "<>") and re.fullmatch(_A_TIME, right.constant or ""):
            return f"try_cast({left.sql} AS INTERVAL) {sign} INTERVAL {right.sql}"
        kinds = {left.kind, right.kind}
        is_numeric = "number" in kinds or sign not in ("=", "<>")
        kind: Kind = "date" if kinds & {"date", "today"} else "number" if is_numeric else "text"
        one, other = self._as(left, kind), self._as(right, kind)
        day = "::DATE" if right.kind == "today" and not (left.question and left.question.kind is Date) else ""
        return f"{one.enclosed}{day} {'IS DISTINCT FROM' if sign == '<>' else sign} {other.enclosed}"

    def _arithmetic(self, left: Value, sign: str, right: Value) -> Value:
        is_dated = [side.kind in ("date", "today") for side in (left, right)]
        if any(is_dated) and (sign not in "+-" or not is_dated[0] or (sign == "+" and all(is_dated))):
            raise Untranslatable("it calculates with a date")
        one, other = (
            self._as(side, "date" if on else "number") for side, on in zip((left, right), is_dated, strict=True)
        )
        kind: Kind = "date" if is_dated == [True, False] else "number"
        return Value(f"{one.enclosed} {sign} {other.enclosed}", kind, is_compound=True)

    def _call(self, function: str, given: list[Value]) -> Value:
        match function, given:
            case "true" | "false", []:
                return Value(function, "condition")
            case "today" | "now", []:
                return Value("", "today")
            case "not", [condition]:
                return Value(f"({self._as(condition, 'condition').sql}) IS NOT TRUE", "condition")
            case "selected", [Value(question=Question() as question) as answer, Value(constant=str(code))]:
                return Value(self._selected(answer, question, code), "condition")
            case "count-selected", [Value(kind="ticks", question=Question() as question)]:
                if question.column:
                    return Value(f"coalesce(len({self.ticked(question)}), 0)", "number")
                return Value(f"coalesce(list_sum([{', '.join(map(in_sql, question.options.values()))}]), 0)", "number")
            case "string-length" | "length", [text]:
                return Value(f"length(coalesce({self._as(text, 'text').sql}, ''))", "number")
            case "regex", [text, Value(kind="text", constant=str()) as pattern]:
                return Value(f"regexp_full_match({self._as(text, 'text').sql}, {pattern.sql})", "condition")
            case _, [text, part] if function in _OF_TEXTS:
                return Value(
                    f"{_OF_TEXTS[function]}({self._as(text, 'text').sql}, {self._as(part, 'text').sql})", "condition"
                )
            case "number" | "date", [value]:
                return self._as(value, "number" if function == "number" else "date")
            case "int" | "abs", [value]:
                return Value(f"{'trunc' if function == 'int' else 'abs'}({self._as(value, 'number').sql})", "number")
            case "if", [condition, then, otherwise]:
                sides = (self._as(condition, "condition"), then, self._as(otherwise, then.kind))
                if then.kind in ("condition", "number", "text"):
                    return Value(f"if({', '.join(side.sql for side in sides)})", then.kind)
        raise Untranslatable(f"{function}() is not translated")

    def _selected(self, answer: Value, question: Question, code: str) -> str:
        if answer.kind != "ticks":
            return self._compare(answer, "=", Value(literal(code), "text", code))
        if question.column:
            return f"list_contains({self.ticked(question)}, {literal(code)})"
        return in_sql(question.options[code]) if code in question.options else "false"


def _published(question: Question) -> dict[str, str]:
    """Returns, for each of a question's codes, the published value as SQL."""
    return (
        {"1": "true", "0": "false"} if question.kind is Boolean else {c: literal(v) for c, v in question.values.items()}
    )


def _among_choices(column: str, question: Question, sign: str, constant: str) -> str:
    """The dictionary compares codes, and the table has labels."""

    def fits(code: str) -> bool:
        if re.fullmatch(_A_NUMBER, code) and re.fullmatch(_A_NUMBER, constant):
            return _COMPARE["=" if sign == "<>" else sign](float(code), float(constant))
        return sign in ("=", "<>") and code == constant

    if not (fitting := [sql for code, sql in _published(question).items() if fits(code)]):
        raise Untranslatable(f"no choice of {question.name or column} fits {constant}")
    if sign == "<>":
        return f"{column} IS DISTINCT FROM {fitting[0]}"
    return f"{column} IN ({', '.join(fitting)})" if len(fitting) > 1 else f"{column} = {fitting[0]}"
