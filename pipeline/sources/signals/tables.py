"""Signals as two of the engine's tables. Demographics are apart because events are judged against them."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from pipeline import Code, Date, Derived, Exclude, Integer, Number, Quarantine, Table, Text, Unique, Warn
from pipeline.model.columns.types import Column
from pipeline.model.names import snake_case
from pipeline.model.rules.declared import Rule
from pipeline.sources.signals.catalogue import FORCED, GENDERS, ROUNDED
from pipeline.sources.signals.code_folder import CodeFolder
from pipeline.sources.signals.definitions import WHOLE_RANGES, Signal
from pipeline.sources.signals.table_tests import table_tests
from pipeline.sqltext import literal

TABLES = ("demographics", "events")
LARGEST_FLOAT = 3.4e38
_CODE = "[A-Z0-9]+_CODE:[A-Z]{0,2}[0-9][0-9A-Z._-]*"
_GENDER = "|".join(names[0] for names in GENDERS.values())
_DEIDENTIFIED = {"BDATE": "year", "DEATH": "shift", "GENDER": "keep"}

_FORCED_ROWS = f"checked.demographics WHERE signal IN {literal(FORCED)}"
_NOT_LOADABLE = f"""EXISTS (FROM {_FORCED_ROWS}) AND pid NOT IN (
    SELECT pid FROM {_FORCED_ROWS} GROUP BY pid HAVING count(*) >= (SELECT count(DISTINCT signal) FROM {_FORCED_ROWS})
)"""


def signal_table(code: CodeFolder, name: str, *, tested: bool = True) -> Table:
    signals = [signal for signal in code.signals.values() if signal.table == name]
    demographic = name == "demographics"
    held = sorted({column for signal in signals for column in signal.channels.values()})
    day = partial(Date, years=(1000, 9999))  # The rule impossible_date judges the year.
    kinds: dict[str, Callable[..., Column]] = {"time": day, "date": day, "value": Number, "category": Text}
    singletons = [signal.name for signal in signals if "singleton" in signal.classes]
    columns = [
        Text("signal", required=True, safe="|".join(map(re.escape, code.signals))),
        Integer(
            "pid",
            if_invalid="ignore",
            identifying=True,
            deidentify="person",
            about="The patient's number in the repository.",
        ),
        Code("source_id", if_invalid="ignore", identifying=True, about="The delivered id, if it is not that number."),
        *(
            kinds[column.split("_")[0]](
                column, identifying=demographic, safe=_CODE if column.startswith("category") else False
            )
            for column in held
        ),
        Text("origin_file", safe=True, deidentify="omit", about="The delivered file, or the table of ehr."),
        Text("origin_row", safe="[0-9]+", deidentify="omit", about="The row there. In a load.py's chunk, _row tells."),
        Text("fate", publish=False, safe=True),
        Text("as_delivered", publish=False, identifying=True),
        Integer("content", sql=f"hash(signal, {', '.join(held)}) >> 1", about="A hash that finds repeats."),
        Text("singleton", sql=f"CASE WHEN signal IN {literal(singletons)} THEN signal END", safe=True),
    ]
    rules = [*_fates(demographic), *_channel_rules(signals), *_across_rows(bool(singletons))]
    return Table(
        name,
        about="Who the patients are." if demographic else "Every measurement and code, one per row.",
        identity=["pid"],
        origin=["origin_file", "origin_row"],
        measures={} if demographic else {column: ["signal"] for column in held if column.startswith("value")},
        columns=columns,
        consults=[] if demographic else ["checked.demographics"],
        rules=[*rules, *(table_tests(code, signals) if tested else ())],
    )


def final_table(signal: Signal) -> Derived:
    columns: list[Column] = [Integer("pid", required=True, identifying=True)]
    for delivered, held in signal.channels.items():
        kind: Callable[..., Column] = {"value": Number, "category": Text}.get(held.split("_")[0], Date)
        identifying, treatment = signal.table == "demographics", _DEIDENTIFIED.get(signal.name)
        treatment = treatment if kind is Date or treatment == "keep" else None
        columns.append(
            kind(
                delivered,
                required=True,
                identifying=identifying,
                deidentify=treatment,
                safe=_GENDER if signal.name == "GENDER" else False,
            )
        )
    return Derived(
        snake_case(signal.name.replace("#", "_count").replace("%", "_percent").replace("+", "_plus")),
        layer="final",
        partial=True,
        about=f"The signal {signal.name}" + (f", in {signal.units[0]}." if signal.units else "."),
        reads=[f"checked.{signal.table}"],
        sql=final_rows(signal, f"checked.{signal.table}"),
        key=["pid"] if "singleton" in signal.classes else [],
        columns=columns,
    )


def final_rows(signal: Signal, kept: str) -> str:
    channels = dict(signal.channels)
    if signal.name == "GENDER" and signal.kind(0) == "category":
        channels["value_0"] = f"{literal(_GENDER_SPELLINGS)}[lower(category_0)]"
    whole = [f"value_{n}" for n in range(len(signal.v_ch)) if _is_rounded(signal, n)]
    channels |= {value: f"round({value})" for value in whole}
    selected = ", ".join(f"{held} AS {delivered}" for delivered, held in channels.items())
    return f"SELECT pid, {selected} FROM {kept} WHERE signal = {literal(signal.name)} ORDER BY ALL"


def _is_rounded(signal: Signal, channel: int) -> bool:
    return signal.name in ROUNDED and signal.kind(channel) == "value" and signal.v_ch[channel][-1] in WHOLE_RANGES


_GENDER_SPELLINGS = {str(each).lower(): names[0] for number, names in GENDERS.items() for each in (number, *names)}


def _fates(demographic: bool) -> Iterator[Rule]:
    """What happened to a row on its way here."""
    yield Exclude(
        "dropped_by_unit",
        "fate = 'dropped'",
        says="A processing unit dropped the row",
        cause="A filter in the unit",
        fix="Nothing, if that was meant; as_delivered holds the row",
    )
    yield Warn(
        "added_by_unit", "fate = 'added'", says="A processing unit added the row", cause="It splits or makes rows"
    )
    yield Quarantine(
        "unknown_signal",
        "fate = 'unknown_signal'",
        column="signal",
        says="The signal is not defined",
        cause="The client's own name for it, or a new signal",
        fix="Map the name in configs/map.tsv, or define it in configs/rep.signals",
    )
    yield Quarantine(
        "wrong_unit",
        "fate = 'wrong_unit'",
        column="signal",
        says="The result is in another unit than the signal",
        cause="A lab or device that reports in other units",
        fix="Convert it with a Correct rule on ehr's observations",
    )
    yield Quarantine(
        "unknown_patient",
        "pid IS NULL" if demographic else f"pid IS NULL OR {_NOT_LOADABLE}",
        column="pid",
        value="coalesce(raw.source_id, raw.pid)",
        says="The patient id is blank" + ("" if demographic else ", or has no kept BDATE and GENDER"),
        cause="The patient is quarantined, here or in ehr, or the extracts were made with different filters",
        fix="Deliver or mend the patient's demographics",
    )


def _channel_rules(signals: Sequence[Signal]) -> Iterator[Rule]:
    def among(wanted: Callable[[Signal], object]) -> str:
        return f"signal IN {literal([signal.name for signal in signals if wanted(signal)])}"

    for held in sorted({column for signal in signals for column in signal.channels.values()}):
        kind, number = held.split("_")
        has = among(lambda signal: held in signal.channels.values())  # noqa: B023
        delivered = held if kind == "time" else f"value_{number}"
        yield Quarantine(
            "missing_channel",
            f"raw.{held} IS NULL AND as_delivered IS NULL AND {has}",
            column=held,
            says=f"{delivered} is empty",
            cause="A test without a result, or half of a pair such as a blood pressure",
        )
        if kind == "category":
            yield Quarantine(
                "bad_category",
                f"""regexp_matches({held}, '[,;"''\\s\\pZ\\pC]')""",
                says=f"{delivered} holds a comma, space, quote, tab or semicolon",
                cause="A description in place of a code",
                fix="Replace those characters in a processing unit",
            )
        elif kind == "value":
            yield from _number_rules([signal for signal in signals if held in signal.channels.values()], int(number))
        else:
            yield Quarantine(
                "impossible_date",
                f"year({held}) < 1880 OR {held} > $as_of + INTERVAL 100 YEAR",
                says=f"{delivered} is before 1880, or more than 100 years ahead",
                cause="A placeholder for an unknown date, or a mistyped year",
            )
    for gender in (signal for signal in signals if signal.name == "GENDER"):
        held = gender.channels["value_0"]
        yield Quarantine(
            "gender",
            f"signal = 'GENDER' AND lower(raw.{held}) NOT IN {literal(list(_GENDER_SPELLINGS))}",
            column=held,
            says="GENDER is not 1, 2, Male, Female, M or F",
            cause="A value such as Unknown, which the repository cannot hold",
        )


def _number_rules(signals: Sequence[Signal], channel: int) -> Iterator[Rule]:
    value = f"value_{channel}"
    misfits = [f"abs({value}) > {LARGEST_FLOAT}"]
    for signal in signals:
        type = signal.v_ch[channel]
        if half := WHOLE_RANGES.get(type[-1]):
            low, high = (0, 2 * half - 1) if type[0] == "u" else (-half, half - 1)
            misfit = f"{value} NOT BETWEEN {low} AND {high}"
            misfit += "" if _is_rounded(signal, channel) else f" OR {value} <> floor({value})"
            misfits.append(f"signal = {literal(signal.name)} AND ({misfit})")
    yield Quarantine(
        "wrong_type",
        " OR ".join(misfits),
        column=value,
        says=f"{value} does not fit the channel's type",
        cause="A fraction or a huge number, which the loader would cut",
    )
    if rounded := [signal.name for signal in signals if _is_rounded(signal, channel)]:
        yield Warn(
            "rounded",
            f"signal IN {literal(rounded)} AND {value} <> floor({value})",
            column=value,
            says=f"{value} has a fraction, and is loaded as a whole number",
            cause="A mean of several readings",
        )
    if ranges := {signal.name: signal.references[channel] for signal in signals if signal.references}:
        lowest, highest = (literal({name: float(each[end]) for name, each in ranges.items()}) for end in (0, -1))
        yield Warn(
            "outlier",
            f"{value} < {lowest}[signal] OR {value} > {highest}[signal]",
            column=value,
            says=f"{value} is outside the signal's believable range",
            cause="A typing mistake, a placeholder such as 0 or 999, or another unit",
        )


def _across_rows(singletons: bool) -> Iterator[Rule]:
    yield Unique(
        "repeated_row",
        ["pid", "content"],
        action="exclude",
        says="An earlier row has the same patient, signal, times and values",
        cause="One result recorded twice on a day; the loader would keep one",
        fix="Nothing",
    )
    if singletons:
        yield Unique(
            "singleton",
            ["pid", "singleton"],
            says="The patient already has another value of a signal that allows one",
            cause="Two registrations that disagree",
            fix="The first is kept; ask the sender which is right",
        )
