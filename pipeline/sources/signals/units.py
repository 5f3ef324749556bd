"""Runs a processing unit, or asks for one."""

import ast
import code as prompts
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from pipeline.errors import StepError
from pipeline.sources.signals.code_folder import CodeFolder, read_text, users_code
from pipeline.store.disk.files import write_text

STUB = """\
# The processing unit for {name}. It finds the DataFrame `df`, and must leave `df` with the columns
#   {wanted}
# Dates are YYYYMMDD or datetimes. `pid` is already the patient's number. Also here: pd, np,
# signal_name, batch_num, workdir and code_dir. Rows that it drops or adds show in the ledger.
#
# The data has these columns: {found}
# For example:
#   df = df.rename(columns={{"date": "time_0", "result": "value_0"}})"""


def run_unit(code: CodeFolder, unit: Path, name: str, frame: pd.DataFrame, chunk: int) -> pd.DataFrame:
    names = _names(code, name, frame, chunk)
    with users_code("unit", unit, f"{name} in chunk {chunk}"):
        exec(compile(unit.read_bytes(), str(unit), "exec"), names)
    result = names.get("df")
    if not isinstance(result, pd.DataFrame) or "pid" not in result or not result.columns.is_unique:
        raise StepError(
            f"The unit {unit} must leave df as a DataFrame with pid and no column twice; on chunk {chunk} it did not."
        )
    return result


def write_stub(code: CodeFolder, name: str, columns: list[str]) -> Path:
    path = code.unit_file(name)
    if not path.exists():
        signal = code.signals.get(name)
        wanted = (
            ["pid", *signal.channels] if signal else ["pid", "signal", "and each signal's time_ and value_ channels"]
        )
        write_text(path, STUB.format(name=name, wanted=", ".join(wanted), found=", ".join(map(repr, columns))))
    return path


def demand_unit(code: CodeFolder, name: str, frame: pd.DataFrame) -> NoReturn:
    signal = code.signals.get(name)
    lacks = f"lacks {', '.join(c for c in signal.channels if c not in frame)}" if signal else "is no defined signal"
    raise StepError(f"{name} {lacks}, and has no processing unit; fill in {write_stub(code, name, list(frame))}.")


def prompt_for_unit(code: CodeFolder, name: str, frame: pd.DataFrame, chunk: int) -> None:
    """The statements that run without an error, other than bare expressions, become the unit."""
    path = write_stub(code, name, list(frame))
    prompt = _Recorder(_names(code, name, frame, chunk))
    prompt.interact(f"{read_text(path)}\n# What you type is saved in {path}. End with Ctrl-D or exit().", "")
    if prompt.statements:
        write_text(path, read_text(path) + "\n".join(prompt.statements))


def _names(code: CodeFolder, name: str, frame: pd.DataFrame, chunk: int) -> dict[str, Any]:
    places = {"workdir": str(code.workdir), "code_dir": str(code.root), "__file__": str(code.unit_file(name))}
    # A named index survives filters and sorts, and so says which rows were dropped.
    df = frame.set_axis(pd.RangeIndex(len(frame), name="index"))
    return places | {"df": df, "pd": pd, "np": np, "signal_name": name, "batch_num": chunk, "__name__": "__unit__"}


class _Recorder(prompts.InteractiveConsole):
    def __init__(self, names: dict[str, Any]) -> None:
        super().__init__(names | {"exit": self._end, "quit": self._end})
        self.statements: list[str] = []
        self._failed = self._ended = False

    def _end(self) -> None:
        self._ended = True

    def raw_input(self, prompt: str = "") -> str:
        if self._ended:
            raise EOFError
        return super().raw_input(prompt)

    def showtraceback(self) -> None:
        self._failed = True
        super().showtraceback()

    def showsyntaxerror(self, *arguments: Any, **options: Any) -> None:
        self._failed = True
        super().showsyntaxerror(*arguments, **options)

    def runsource(self, source: str, filename: str = "<input>", symbol: str = "single") -> bool:
        self._failed = False
        unfinished = super().runsource(source, filename, symbol)
        if not (unfinished or self._failed or self._ended) and _changes_something(source):
            self.statements.append(source.rstrip())
        return unfinished


def _changes_something(source: str) -> bool:
    statements = ast.parse(source).body
    return "inplace" in source or any(not isinstance(statement, ast.Expr) for statement in statements)
