"""An indicator table as data values, and the memory of those that were sent."""

import json
import re
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import get_args

from duckdb import DuckDBPyConnection

from pipeline.engine.database import connect_in_memory, records
from pipeline.errors import UsageError, suggest
from pipeline.model.columns.periods import WEEKS, PeriodType, first_day, length_of, spelt
from pipeline.model.columns.types import Text
from pipeline.model.declaration.source import Indicators
from pipeline.model.settings.sinks import Dhis2Settings
from pipeline.sinks.selection import Selected
from pipeline.sqltext import literal, name
from pipeline.store.disk.files import write_json
from pipeline.store.disk.records import read_record

Value = dict[str, str | bool]
PLACE = ("dataElement", "categoryOptionCombo", "attributeOptionCombo", "period", "orgUnit")


@dataclass
class Figures:
    values: list[Value] = field(default_factory=list)
    unmapped: list[Value] = field(default_factory=list)
    facilities: dict[str, str] = field(default_factory=dict)
    """By id."""

    def about_the_unmapped(self, receiver: str, where: str) -> str:
        facilities = ", ".join(dict.fromkeys(str(value["facility"] or "(no facility)") for value in self.unmapped))
        return (
            f"Unmapped, so not in {receiver}: {facilities}. Their {len(self.unmapped):,} values{where}; "
            "give each an id under the setting dhis2.org_units."
        )


def figures_of(db: DuckDBPyConnection, table: Selected, indicators: Indicators, ids: Dhis2Settings) -> Figures:
    columns = table.columns(db)
    _check_elements(ids, [column for column, type in columns.items() if type in ("BIGINT", "DOUBLE")])
    period = name(indicators.period)
    if columns[indicators.period] in ("DATE", "TIMESTAMP"):
        period = f"hp_period({period}, {literal(indicators.period_type)})"
    elif indicators.period_type in WEEKS:  # DHIS2 would take 202403 for March, and 2024W3 for a week from Monday.
        start = first_day(Text(indicators.period), indicators.period_type)
        period = f"hp_period({start}, {literal(indicators.period_type)})"
    org_units = {facility.casefold(): uid for facility, uid in ids.org_units.items()}
    figures, owners = Figures(), dict[tuple[str, str], str]()
    for row in records(db, f"SELECT *, {period}::VARCHAR AS _period FROM ({table.query}) ORDER BY ALL"):
        facility, period = row[indicators.facility], _period(row["_period"], indicators)
        org_unit = org_units.get((facility or "").casefold()) or row.get(indicators.org_unit or "") or ""
        found = [_value(ids, figure, period, row[figure]) for figure in ids.data_elements if row[figure] is not None]
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9]{10}", org_unit):
            figures.unmapped += [{"facility": facility, **value} for value in found]
            continue
        if (other := owners.get((org_unit, period))) == facility:
            raise UsageError(f"{indicators.table} has two rows for '{facility}' in {period}, and DHIS2 takes one.")
        if (org_unit, period) in owners:
            raise UsageError(
                f"'{other}' and '{facility}' both map to organisation unit {org_unit}, where one "
                "would overwrite the other; give them one name in the delivery, or two ids."
            )
        owners[org_unit, period], figures.facilities[org_unit] = facility, facility or org_unit
        figures.values += [value | {"orgUnit": org_unit} for value in found]
    return figures


def _check_elements(ids: Dhis2Settings, figures: list[str]) -> None:
    if not ids.data_elements:
        raise UsageError(
            f"Map at least one figure to its DHIS2 id, as in the setting dhis2.data_elements.{figures[0]}."
        )
    if figure := min(ids.data_elements.keys() - figures, default=None):
        raise UsageError(f"Setting dhis2.data_elements names no figure, '{figure}'; {suggest(figure, figures)}")
    if uid := next((uid for uid, times in Counter(ids.data_elements.values()).items() if times > 1), None):
        both = " and ".join(figure for figure, own in ids.data_elements.items() if own == uid)
        raise UsageError(
            f"{both} map to one data element, {uid}, where one would overwrite the other; give each its own."
        )


def _period(text: str | None, indicators: Indicators) -> str:
    """2026-03, 2026-W05 and 2026-Q1 lose their hyphen and zero, as DHIS2 wants."""
    period = re.sub(r"^(\d{4})-?([WQS])0?(\d)", r"\1\2\3", re.sub(r"^(\d{4})-(\d\d)$", r"\1\2", text or ""))
    if not re.fullmatch(r"\d{4}[A-Za-z0-9]*", period):
        raise UsageError(
            f"A {indicators.period} in {indicators.table} is no DHIS2 period, such as 2026Q1, 202601 or 2026W1."
        )
    return period


def _value(ids: Dhis2Settings, figure: str, period: str, number: float) -> Value:
    element, _, combination = ids.data_elements[figure].partition(".")
    value: Value = {"dataElement": element, "period": period, "value": f"{number:.4f}".rstrip("0").removesuffix(".")}
    combinations = {"categoryOptionCombo": combination, "attributeOptionCombo": ids.attribute_option_combo}
    return value | {key: uid for key, uid in combinations.items() if uid}


def ended_among(periods: Collection[str], today: date) -> set[str]:
    """The periods that are over. One of a kind that healthpipe does not know never is."""
    queries = [
        f"""SELECT period FROM (SELECT period, {first_day(Text("period"), type)} AS start FROM periods)
            WHERE {spelt("start", literal(type))} = period AND start + {length_of(literal(type))} <= {literal(today)}"""
        for type in get_args(PeriodType)
    ]
    with connect_in_memory() as db:
        db.execute(f"CREATE TABLE periods AS SELECT unnest({literal(list(periods))}::VARCHAR[]) AS period")
        return {period for query in queries for (period,) in db.execute(query).fetchall()}


def _key(value: Value) -> str:
    return "/".join(str(value.get(part, "")) for part in PLACE)


class Memory:
    """Remembers each value that a receiver may hold, and whether it has confirmed that."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.sent = read_record(path, dict[str, tuple[str, bool]]) if path.exists() else {}

    def learn_from(self, file: Path) -> None:
        """A file that was written before anything was remembered."""
        with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
            earlier = [] if self._path.exists() else json.loads(file.read_bytes())["dataValues"]
            self.sent |= {_key(value): (value["value"], False) for value in earlier}

    def deletions(self, values: Sequence[Value], elements: Collection[str]) -> list[Value]:
        """A data element that is no longer mapped is left as it is."""
        current = set(map(_key, values))
        gone = {
            key: text for key, (text, _) in self.sent.items() if key not in current and key.split("/")[0] in elements
        }
        return [
            {
                **{part: uid for part, uid in zip(PLACE, key.split("/"), strict=True) if uid},
                "value": text,
                "deleted": True,
            }
            for key, text in gone.items()
        ]

    def unconfirmed(self, values: Sequence[Value]) -> list[Value]:
        return [value for value in values if self.sent.get(_key(value)) != (value["value"], True)]

    def note(self, values: Sequence[Value], *, is_confirmed: bool) -> None:
        for value in values:
            self.sent[_key(value)] = (str(value["value"]), is_confirmed)
            if is_confirmed and value.get("deleted"):
                del self.sent[_key(value)]
        write_json(self._path, self.sent)
