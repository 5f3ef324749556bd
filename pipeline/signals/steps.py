"""The three steps of a load."""

import inspect
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from pipeline.errors import HealthpipeError, UsageError, suggest
from pipeline.report import write_load_report
from pipeline.signals.loading import Loading
from pipeline.signals.progress import all_calls, find_call
from pipeline.signals.training import EarlierSplit, read_split, split_of
from pipeline.sources.signals import declare, loads_folder
from pipeline.sources.signals.code_folder import CodeFolder
from pipeline.sources.signals.final_files import FinalFiles
from pipeline.sources.signals.frames import as_text
from pipeline.sources.signals.patient_ids import PatientIds
from pipeline.sources.signals.repository import write_configs
from pipeline.store.disk.files import write_json, write_text
from pipeline.store.disk.home import Home
from pipeline.store.disk.locks import locked
from pipeline.store.lake.batches import list_batches

Data: TypeAlias = pd.DataFrame | Callable[[int, int], Iterable[pd.DataFrame]] | Iterable[pd.DataFrame]


def prepare_final_signals(
    data: Data,
    workdir: str | Path,
    sigs: str | Sequence[str],
    batch_size: int = 0,
    start_write_batch: int | None = None,
    skip_batch_tests: bool = False,
    editor: object = None,
    map_editor: object = None,
    override: str = "n",
    interactive: bool | None = None,
) -> bool:
    """Turns data into final signal files, resuming where an earlier run stopped."""
    names, batch_size = _names(sigs), int(batch_size)
    if not names or str(override).lower() not in ("y", "n", "yes", "no", "true", "false"):
        raise UsageError("sigs names the signals, with commas between, and override is 'y' or 'n'.")
    with _working_in(workdir) as code:
        home = Home(code.workdir)
        call = find_call(home, names, start_write_batch or 0)
        asks = sys.stdin is not None and sys.stdin.isatty() if interactive is None else interactive
        loading = Loading(
            code, call, lambda said: _say(f"{','.join(names)}: {said}"), tested=not skip_batch_tests, interactive=asks
        )
        stale = [portion for portion in call.parts if portion.recipe != portion.recipe_now(code)]
        if str(override).lower()[0] in "yt" or (batch_size != call.batch_size and (stale or not call.finished)):
            stale, call.batch_size = call.parts, batch_size
        elif call.finished and not stale:
            loading.say("already done")
            return True
        if stale or call.finished:
            call.start_again(home, without=stale)
        with loading.resumed():
            for chunk, frame in enumerate(_chunks(data, batch_size, call.next_chunk), call.next_chunk):
                if not isinstance(frame, pd.DataFrame):
                    raise UsageError(f"Chunk {chunk} is a {type(frame).__name__}, and must be a DataFrame.")
                loading.load(chunk, frame, names)
        call.finished, call.redone = True, []
        call.save(home)
    return True


def prepare_dicts(
    workdir: str | Path,
    signal: str,
    def_dict: pd.DataFrame | None = None,
    set_dict: pd.DataFrame | None = None,
    add_missing_codes: bool = True,
) -> None:
    """Stores a client's (code, description) and (parent, child) pairs. Missing codes are always added."""
    with _working_in(workdir) as code:
        categorical = [name for name, defined in code.signals.items() if "1" in defined.v_categ]
        if name := next((name for name in _names(signal) if name not in categorical), None):
            raise UsageError(f"'{name}' is no categorical signal; {suggest(name, categorical)}")
        lines = [f"SECTION\t{','.join(_names(signal))}"]
        numbers: dict[str, int] = {}
        for name, description in _pairs(def_dict, "def_dict"):
            number = numbers.setdefault(name, len(numbers) + 1)
            lines += [f"DEF\t{number}\t{each}" for each in (name, description) if each]
        lines += [f"SET\t{parent}\t{child}" for parent, child in _pairs(set_dict, "set_dict") if child]
        kinds = "-".join(kind for kind, given in (("defs", def_dict), ("sets", set_dict)) if given is not None)
        write_text(code.workdir / "client_dicts" / f"{'-'.join(_names(signal))}.{kinds}", "\n".join(lines))


def create_train_signal(work_dir: str | Path, old_train_path: EarlierSplit = None) -> None:
    """Loads TRAIN for every patient with a BDATE: 70% get 1, 20% get 2, and the rest 3."""
    with _working_in(work_dir) as code:
        final, ids = FinalFiles(code.workdir), PatientIds(Home(code.workdir))
        if not (patients := final.patients("BDATE")):
            raise UsageError("TRAIN is made for the patients who have a BDATE; load that first.")
        stored = read_split(final.folder / f"TRAIN.{chunk}" for chunk in final.present().get("TRAIN", ()))
        split = split_of(patients, stored | read_split(old_train_path))
    delivered = dict(zip(ids.table["pid"].to_pylist(), ids.table["source_id"].to_pylist(), strict=True))
    frame = pd.DataFrame({"pid": [delivered[pid] for pid in split], "signal": "TRAIN", "value_0": split.values()})
    prepare_final_signals(frame, work_dir, "TRAIN", override="n" if split == stored else "y", interactive=False)


def finish_prepare_load(
    workdir: str | Path,
    dest_folder: str | Path,
    dest_rep: str,
    to_remove: Sequence[str] = (),
    load_only: Sequence[str] = (),
    override: bool = False,
) -> None:
    """Writes the dictionaries, the signals file, the convert config, the load scripts and the report."""
    with _working_in(workdir) as code:
        home = Home(code.workdir)
        calls = all_calls(home)
        warnings = [f"The call {call.name} is not finished." for call in calls if not call.finished]
        folder = Path(dest_folder).resolve()
        warnings += write_configs(code, home.root, folder, dest_rep, _names(to_remove), _names(load_only))
        batches = [portion.batch for call in calls for portion in call.parts]
        report = write_load_report(home, declare(code), dest_rep, batches, warnings)
        script = home.root / "rep_configs" / "load_with_medpython.py"
        for line in (*warnings, f"The report is {report}.", f"Build the repository with: python {script}"):
            _say(line)


@contextmanager
def _working_in(workdir: str | Path) -> Iterator[CodeFolder]:
    _print_our_errors_plainly()
    home = Home.locate(Path(workdir))
    if any(not batch.driver for batch in list_batches(home, "signals")):
        raise UsageError(f"{home.root} holds signals that healthpipe run made; give the load a folder of its own.")
    code = CodeFolder(_callers_folder(), home.root)
    with locked(home.create(), "source", "signals", waiting=lambda: _say("waiting for another load")):
        write_json(loads_folder(home) / "code_folder.json", str(code.root))
        yield code


def _callers_folder() -> Path:
    """Returns the folder of the script that called. In a notebook, the working directory."""
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__") in (__name__, "contextlib"):
        frame = frame.f_back
    file = frame.f_globals.get("__file__") if frame else None
    return Path(file).resolve().parent if file else Path.cwd()


def _print_our_errors_plainly() -> None:
    def plainly(kind: type[BaseException], error: BaseException, trace: Any) -> None:
        _say(str(error)) if isinstance(error, HealthpipeError) else sys.__excepthook__(kind, error, trace)

    if sys.excepthook is sys.__excepthook__:
        sys.excepthook = plainly


def _say(message: str) -> None:
    print(message, file=sys.stderr)


def _names(given: str | Sequence[str] | None) -> list[str]:
    listed = given.split(",") if isinstance(given, str) else given or ()
    return list(dict.fromkeys(name.strip() for name in listed if name.strip()))


def _chunks(data: Data, batch_size: int, start: int) -> Iterable[pd.DataFrame]:
    if isinstance(data, pd.DataFrame):
        return [data][start:]
    if not callable(data):
        return islice(data, start, None)
    made = data(batch_size, start)
    return [made][start:] if isinstance(made, pd.DataFrame) else made


def _pairs(frame: pd.DataFrame | None, what: str) -> Iterator[tuple[str, str]]:
    if frame is None:
        return
    if not isinstance(frame, pd.DataFrame) or len(frame.columns) < 2:
        raise UsageError(f"{what} must be a DataFrame of two columns.")
    for first, second in zip(*(as_text(frame.iloc[:, at]).to_pylist() for at in (0, 1)), strict=True):
        if first:
            yield " ".join(first.split()), " ".join((second or "").split())
