"""Writes a draft as the Python that a person would have written."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import MISSING, fields

from pipeline.drafting.profile import TableProfile, date_order_of
from pipeline.model.columns import Column
from pipeline.model.rules import Rule

IMPLIED = {
    "malformed_row": "cannot be split",
    "not_a_record": "are totals, footers or headers",
    "unreadable_part": "are in parts that cannot be read without a setting",
    "invalid_value": "have an unreadable value",
    "missing_value": "lack the key",
}


def render_source(
    name: str, tables: Sequence[TableProfile], hits: Mapping[tuple[str, str], int], left_out: Sequence[str]
) -> str:
    used = {type(part).__name__ for table in tables for part in (*table.columns, *table.rules)}
    lines = ["# Drafted from samples. Change Warn to Quarantine to hold rows back, and mark identifying columns."]
    lines += [f"# Left out: {' '.join(sentence.split())}" for sentence in left_out]
    lines += [f"from pipeline import {', '.join(sorted(used | {'Source', 'Table'}))}", ""]
    for table in tables:
        faults = [
            f"; {hits[table.name, rule]:,} {what}" for rule, what in IMPLIED.items() if (table.name, rule) in hits
        ]
        parts = f" in {len(table.shape.parts):,} parts" * (len(table.shape.parts) > 1)
        lines += [f"# The sample has {table.rows:,} rows{parts}{''.join(faults)}.", f"{table.name}_table = Table("]
        lines.append(f"    {_python(table.name)},")
        options = {"files": table.shape.files, "sheets": table.shape.sheets, "key": table.key}
        lines += [f"    {key}={_python(value)}," for key, value in options.items() if value]
        lines += ["    columns=[", *(f"        {_call(column)}," for column in table.columns), "    ],", "    rules=["]
        lines += [f"        {_call(rule)},  # hits {hits.get((table.name, rule.id), 0):,}" for rule in table.rules]
        lines += ["    ],", ")", ""]
    order = f", date_order={_python(order)}" if (order := date_order_of(tables)) else ""
    listed = ", ".join(f"{table.name}_table" for table in tables)
    return "\n".join([*lines, f"source = Source({_python(name)}, tables=[{listed}]{order})", ""])


def _call(part: Column | Rule) -> str:
    given = [
        (field, getattr(part, field.name))
        for field in fields(part)
        if field.init and (field.repr or field.name == "comparator")
    ]
    arguments = [_python(value) for field, value in given if field.default is MISSING]
    arguments += [f"{f.name}={_python(value)}" for f, value in given if f.default is not MISSING and value != f.default]
    return f"{type(part).__name__}({', '.join(arguments)})"


def _python(value: object) -> str:
    return repr(value) if isinstance(value, bool) else json.dumps(value, ensure_ascii=False)
