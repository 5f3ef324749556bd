"""Times whole processes, and prints the results as a Markdown table."""

import compileall
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

HEALTHPIPE = [sys.executable, "-m", "pipeline"]

# As an installed package is, even where Python is told not to write bytecode.
compileall.compile_dir(Path(__file__).parents[1] / "pipeline", quiet=1)


def measure(command: Sequence[object]) -> tuple[float, float]:
    """Wall seconds, and peak resident memory in MB."""
    os.sync()  # Or this one would wait for what the one before it has left unwritten.
    with tempfile.TemporaryFile("w+") as log:
        started = time.perf_counter()
        process = subprocess.Popen([str(word) for word in command], stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        if status:
            log.seek(0)
            sys.exit(f"{command} failed:\n{log.read()}")
    return seconds, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def compare(cases: Mapping[str, Callable[[int], Sequence[object]]], repeats: int) -> None:
    """Each case gives the command for a round. The first is the baseline; rounds interleave, so drift hits all."""
    results: dict[str, list[tuple[float, float]]] = {name: [] for name in cases}
    for round_number in range(repeats):
        for name, command in cases.items():
            results[name].append(measure(command(round_number)))
    medians = {name: statistics.median(seconds for seconds, _ in runs) for name, runs in results.items()}
    baseline = next(iter(medians.values()))
    print("\n| Case | Median seconds | Against the first | Peak MB |\n|---|---:|---:|---:|")
    for name, runs in results.items():
        peak = max(memory for _, memory in runs)
        print(f"| {name} | {medians[name]:.3g} | {medians[name] / baseline:.2f} | {peak:,.0f} |", flush=True)
