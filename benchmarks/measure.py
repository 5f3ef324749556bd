"""Times whole processes, and prints the results as a Markdown table."""

import compileall
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

HEALTHPIPE = [sys.executable, "-m", "pipeline"]
ROOT = Path(__file__).parents[1]
RELEASED = "ae80892"

# As an installed package is, even where Python is told not to write bytecode.
compileall.compile_dir(ROOT / "pipeline", quiet=1)


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_mb: float


def emptied(folder: Path) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    return folder


def released(work: Path) -> Path:
    """A copy of the released commit, to run with today's libraries."""
    if not (folder := work / "released").exists():
        folder.mkdir()
        archive = subprocess.check_output(["git", "-C", ROOT, "archive", RELEASED])
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        compileall.compile_dir(folder / "pipeline", quiet=1)
    return folder


def python_in(checkout: Path) -> list[object]:
    return ["env", "-C", checkout, f"PYTHONPATH={checkout}", sys.executable]


def measure(command: Sequence[object]) -> Cost:
    os.sync()  # Or this one would wait for what the one before it has left unwritten.
    with tempfile.TemporaryFile("w+") as log:
        started = time.perf_counter()
        process = subprocess.Popen([str(word) for word in command], stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        if status:
            log.seek(0)
            sys.exit(f"{command} failed:\n{log.read()}")
    return Cost(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3))


def compare(cases: Mapping[str, Callable[[int], Sequence[object]]], repeats: int) -> None:
    """Each case gives the command for a round. The first is the baseline; rounds interleave, so drift hits all."""
    results: dict[str, list[Cost]] = {name: [] for name in cases}
    for round_number in range(repeats):
        for name, command in cases.items():
            results[name].append(measure(command(round_number)))
    print_costs(results)


def print_costs(results: Mapping[str, Sequence[Cost]]) -> None:
    print("\n| Case | Median seconds | Against the first | CPU seconds | Against the first | Peak MB |")
    print("|---|---:|---:|---:|---:|---:|")
    medians = {name: Cost(*map(statistics.median, zip(*runs, strict=True))) for name, runs in results.items()}
    first = next(iter(medians.values()))
    for name, (seconds, cpu, _) in medians.items():
        times = f"{seconds:.3g} | {seconds / first.seconds:.2f} | {cpu:.3g} | {cpu / first.cpu_seconds:.2f}"
        print(f"| {name} | {times} | {max(run.peak_mb for run in results[name]):,.0f} |", flush=True)
