"""Generated deliveries for every source that has a generator."""

import re
import shutil
from collections.abc import Callable, Iterator
from datetime import date, timedelta
from functools import partial
from pathlib import Path

from pipeline.assessment.outcome import RunOutcome
from pipeline.batches.arrival.requests import Request
from pipeline.batches.kinds import kind_of
from pipeline.batches.run import open_run
from pipeline.engine.steps.build import Runtime
from pipeline.errors import UsageError
from pipeline.model.declaration.source import Sample, Source
from pipeline.model.facts.progress import Say
from pipeline.running.deliveries import add_home_files, run_delivery
from pipeline.sources import load_sources
from pipeline.store.disk.files import make_folder
from pipeline.store.disk.home import Home
from pipeline.store.disk.scratch import scratch_folder
from pipeline.store.lake.batches import list_batches
from pipeline.store.views.queries import run_query

BATCH, NIGHT = "demo", "demo-night"
EARLIER_MONTHS = 4


def run_demo(
    home: Home, seed: int, as_of: date, remarks: list[str]
) -> Iterator[tuple[str, Callable[[Say], RunOutcome]]]:
    """Yields each source's name, and a call that generates and runs its delivery. `remarks` is filled on the way."""
    samples = [(source, source.sample) for source in load_sources(home)[0] if source.sample]
    for source, _ in samples:
        if any(
            kind_of(source, b).is_real and not re.fullmatch(rf"({BATCH}|{NIGHT})(-\d+)?", b.name)
            for b in list_batches(home, source.name)
        ):
            raise UsageError(
                f"{home.root} holds {source.name} batches of yours, which made-up data must not join; "
                "give the demo a folder of its own with --home."
            )
    for source, sample in samples:
        if source.follows:
            yield source.name, partial(_following, home, source.name, source.follows.source, as_of)
        else:
            yield source.name, partial(_demo_of, home, source, sample, seed, as_of, remarks)
        if sample.write_night:
            yield source.name, partial(_night_of, home, source, sample, seed, as_of)
        if sample.remark:
            with run_query(home, sample.remark) as (_, rows):
                remarks += [sentence for (sentence,) in rows]


def _following(home: Home, name: str, upstream: str, as_of: date, say: Say) -> RunOutcome:
    return run_delivery(home, name, Path(upstream), BATCH, as_of, say=say)


def _demo_of(
    home: Home, source: Source, sample: Sample, seed: int, as_of: date, remarks: list[str], say: Say
) -> RunOutcome:
    _earlier_months(home, source, sample, seed, as_of, say)
    say("generate a delivery")
    folder = home.root / "samples" / source.name
    shutil.rmtree(folder, ignore_errors=True)
    sample.write(make_folder(folder), sample.size, seed, as_of)
    if sample.flawless and source.drill:
        remarks.append(_plant_defects(home, source, folder, seed, as_of))
    add_home_files(home, sample)
    return run_delivery(home, source.name, folder, BATCH, as_of, sample.settings, say=say)


def _earlier_months(home: Home, source: Source, sample: Sample, seed: int, as_of: date, say: Say) -> None:
    """They fill the page of quality over time."""
    if not sample.write_earlier:
        return
    for months in range(EARLIER_MONTHS, 0, -1):
        year, month = divmod(12 * as_of.year + as_of.month - 1 - months, 12)
        day = date(year, month + 1, 10)
        shutil.rmtree(folder := home.root / "samples" / f"{source.name}-{day:%Y%m}", ignore_errors=True)
        sample.write_earlier(make_folder(folder), sample.size, seed, as_of, day)
        run_delivery(home, source.name, folder, f"{BATCH}-{day:%Y%m}", day, sample.settings, say=say)


def _night_of(home: Home, source: Source, sample: Sample, seed: int, as_of: date, say: Say) -> RunOutcome:
    assert sample.write_night
    shutil.rmtree(folder := home.root / "samples" / f"{source.name}-night", ignore_errors=True)
    sample.write_night(folder, sample.size, seed, as_of, 1)
    return run_delivery(home, source.name, folder, NIGHT, as_of + timedelta(1), {"mode": "merge"}, say=say)


def _plant_defects(home: Home, source: Source, folder: Path, seed: int, as_of: date) -> str:
    """Gives the rules something to find, by swapping in the files that the drill damages. Returns its score."""
    with scratch_folder(home) as scratch:
        request = Request(BATCH, folder, as_of, drill_seed=seed)
        with open_run(Runtime(Home(scratch), BATCH), source, request) as run:
            copies = [file.path for files in run.build.raw.delivery.files.values() for file in files]
            run.score_drill()
        for copy in copies:
            if copy.parent != folder:
                shutil.copy(copy, folder)
    score = "planted {injected} defects: the rules caught {caught}, with {false_alarms} false alarms."
    return f"A drill on {source.name} {score.format(**run.drill.scored)}"
