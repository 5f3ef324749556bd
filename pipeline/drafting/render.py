"""Writes a draft as the Python that a person would have written."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import MISSING, fields

from pipeline.drafting.profile import TableProfile, date_order_of
from pipeline.model.columns.types import Column, Text
from pipeline.model.declaration.modes import Mode
from pipeline.model.declaration.recipes import default_of
from pipeline.model.rules.declared import Rule

LINE_WIDTH = 120


def render_source(
    name: str,
    tables: Sequence[TableProfile],
    heading: str,
    hits: Mapping[tuple[str, str], int] | None = None,
    left_out: Sequence[str] = (),
    mode: Mode | None = None,
) -> str:
    used = {type(part).__name__ for table in tables for part in (*table.columns, *table.rules)}
    lines = [f"# {heading}", *(f"# Left out: {on_one_line(sentence)}" for sentence in left_out)]
    lines += [f"from pipeline import {', '.join(sorted(used | {'Source', 'Table'}))}", ""]
    for table in tables:
        parts = f" in {len(table.shape.parts):,} parts" if len(table.shape.parts) > 1 else ""
        lines += [f"# {on_one_line(note)}" for note in table.notes]
        lines += [] if table.rows is None else [f"# The sample has {table.rows:,} rows{parts}."]
        lines += [f"{table.name}_table = Table(", f"    {_python(table.name)},"]
        options: dict[str, object] = {"files": table.shape.files, "sheets": table.shape.sheets, "key": table.key}
        options |= {"identity": table.identity, "version": table.version}
        options |= {"wide": table.wide, "consults": table.consults}
        lines += [f"    {key}={_python(value)}," for key, value in options.items() if value]
        lines += [f"    # {offer}" for offer in table.offers]
        lines += ["    columns=[", *(f"        {_call(column)}," for column in table.columns), "    ],", "    rules=["]
        for rule in table.rules:
            fired = "" if hits is None else f"  # hits {hits.get((table.name, rule.id), 0):,}"
            lines.append(f"        {_call(rule)},{fired}")
        lines += ["    ],", ")", ""]
    given = {"date_order": date_order_of(tables), "mode": mode}
    more = "".join(f", {key}={_python(value)}" for key, value in given.items() if value)
    listed = ", ".join(f"{table.name}_table" for table in tables)
    return "\n".join([*lines, f"source = Source({_python(name)}, tables=[{listed}]{more})", ""])


def _call(part: Column | Rule) -> str:
    given = [(field, getattr(part, field.name)) for field in fields(part) if field.init and field.name != "raw_as"]
    arguments = [(f"{f.name}=" if f.kw_only else "") + _python(value) for f, value in given if default_of(f) is MISSING]
    arguments += [f"{f.name}={_python(value)}" for f, value in given if default_of(f) not in (MISSING, value)]
    if len(line := f"{type(part).__name__}({', '.join(arguments)})") <= LINE_WIDTH:
        return line
    return f"{type(part).__name__}(" + "".join(f"\n            {argument}," for argument in arguments) + "\n        )"


def on_one_line(text: str) -> str:
    return " ".join("".join(each if each.isprintable() else " " for each in text).split())


def render_test(name: str, table: TableProfile) -> str:
    """Writes a first test. Its row is made up, since the sample's are people's."""
    typed = (c for c in table.columns if not c.expressions and (not isinstance(c, Text) or c.values))
    column = next(typed, None)
    row = {(column or table.columns[0]).name: "no such value"}
    outcome = "is_quarantined" if column else "is_accounted_for"
    check = (
        f'("invalid_value", {_python(column.name)}) in [(finding.rule, finding.column) for finding in result.findings]'
        if column
        else f"len(result.kept({_python(table.name)}) + result.quarantined({_python(table.name)})) == 1"
    )
    return f"""# Run this with pytest. Add a test for each rule: a row that breaks it, and one that nearly does.
from pipeline.testing import run

from {name} import source


def test_a_made_up_row_{outcome}():
    result = run(source, {{{_python(table.name)}: [{_python(row)}]}})
    assert {check}
"""


def _python(value: object) -> str:
    return repr(value) if isinstance(value, bool) else json.dumps(value, ensure_ascii=False)
