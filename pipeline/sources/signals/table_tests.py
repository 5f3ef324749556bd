"""Tests of a signal as a whole: its quantiles, and whatever the team has written."""

import runpy
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from duckdb import DuckDBPyConnection

from pipeline.hashing import digest
from pipeline.model.names import snake_case
from pipeline.model.rules.declared import TableTest
from pipeline.sources.signals.code_folder import CodeFolder, read_text, users_code
from pipeline.sources.signals.definitions import Signal
from pipeline.sqltext import literal

FEWEST_VALUES = 30
SPAN = {"10th percentile": 3, "median": 2, "90th percentile": 3}
"""The factor by which each quantile may be off."""


def table_tests(code: CodeFolder, signals: Sequence[Signal]) -> Iterator[TableTest]:
    if measured := [signal for signal in signals if signal.references]:
        yield TableTest(
            "distribution",
            partial(_odd_quantiles, measured),
            says="A signal's quantiles are far from the reference",
            cause="The values are in another unit, or the patients are an unusual group.",
            fix="Check the unit, and convert the values in a processing unit.",
            version=digest(measured),
        )
    for path in dict.fromkeys(path for signal in signals for path in code.tests_of(signal)):
        tested = [signal for signal in signals if path in code.tests_of(signal)]
        name = f"{path.parent.name}/{path.name}"
        yield TableTest(
            "test_" + snake_case(f"{path.parent.name}_{path.stem}").encode("ascii", "ignore").decode(),
            partial(_own_test, code, path, tested),
            holds=True,
            says=f"The test {name} fails",
            cause=f"See tests/{name} for what it demands.",
            fix="Mend the data, the unit or the test, and run again.",
            version=digest(read_text(path), tested),
        )


def as_loaded(signal: Signal, held: str) -> str:
    """A channel as the repository holds it, where dates are numbers."""
    kind, number = held.split("_")
    if kind in ("time", "date"):
        return f"(year({held}) * 10000 + month({held}) * 100 + day({held}))"
    return f"{held}::HUGEINT" if kind == "value" and signal.v_ch[int(number)][-1] not in "fdD" else held


def _odd_quantiles(signals: Sequence[Signal], db: DuckDBPyConnection, kept: str) -> list[str]:
    failures = []
    for channel in range(max(len(signal.references) for signal in signals)):
        references = {s.name: s.references[channel] for s in signals if channel < len(s.references)}
        # Counts of rounded values fit in memory, however many rows there are.
        found = db.execute(f"""
            SELECT signal, [min(value) FILTER (below >= 0.1 * total), min(value) FILTER (below >= 0.5 * total),
                            min(value) FILTER (below >= 0.9 * total)]
            FROM (
                SELECT signal, round(value_{channel}, 2) AS value,
                       sum(count(*)) OVER (PARTITION BY signal ORDER BY value) AS below,
                       sum(count(*)) OVER (PARTITION BY signal) AS total
                FROM {kept} WHERE value_{channel} IS NOT NULL GROUP BY signal, value
            ) WHERE total >= {FEWEST_VALUES} GROUP BY signal ORDER BY signal
        """).fetchall()
        for name, quantiles in (row for row in found if row[0] in references):
            odd = [
                f"{label} {value:g} against {usual:g}"
                for (label, factor), value, usual in zip(SPAN.items(), quantiles, references[name][1:4], strict=True)
                if not usual / factor <= value <= usual * factor
            ]
            if odd:
                failures.append(f"{name} may be in the wrong unit: {', '.join(odd)}.")
    return failures


def _own_test(code: CodeFolder, path: Path, signals: Sequence[Signal], db: DuckDBPyConnection, kept: str) -> list[str]:
    failures = []
    present = {name for (name,) in db.execute(f"SELECT DISTINCT signal FROM {kept}").fetchall()}
    for signal in (signal for signal in signals if signal.name in present):
        channels = ", ".join(f"{as_loaded(signal, held)} AS {name}" for name, held in signal.channels.items())
        rows = f"FROM {kept} WHERE signal = {literal(signal.name)}"
        frame = db.execute(f"SELECT pid, signal, {channels} {rows} ORDER BY _row").df()
        ((batch,),) = db.execute(f"SELECT _batch {rows} LIMIT 1").fetchall()
        with users_code("test", path, f"{signal.name} in batch {batch}"):
            test = runpy.run_path(str(path))["Test"]
            if not test(frame, signal, str(code.root), str(code.workdir)):
                failures.append(f"{signal.name} fails the test {path.parent.name}/{path.name}.")
    return failures
