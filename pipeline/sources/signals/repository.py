"""rep_configs: everything that the loader needs besides the final files."""

import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterable, Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path

from duckdb import DuckDBPyConnection

from pipeline.errors import StepError, UsageError, suggest
from pipeline.sources.signals.catalogue import FORCED
from pipeline.sources.signals.code_folder import CodeFolder
from pipeline.sources.signals.definitions import signals_file
from pipeline.sources.signals.dictionaries import Dictionary
from pipeline.sources.signals.final_files import FinalFiles
from pipeline.sources.signals.patient_ids import PatientIds
from pipeline.store.disk.files import make_folder, write_text
from pipeline.store.disk.home import Home

# Patients who lack a forced signal are reported by us, and must not stop the loader.
_LOADER_SETTINGS = "allowed_missing_pids_from_forced_ratio=1;allowed_missing_pids_from_forced_cnt=0;run_parallel=0"
_PYTHON_SCRIPT = """\
import os

import med

os.umask(os.umask(0) | 0o007)
os.makedirs({data!r}, exist_ok=True)
converter = med.MedConvert()
converter.init_load_params({settings!r})
converter.create_rep({config!r})
converter.create_index({repository!r})"""
_FLOW_SCRIPT = """\
#!/bin/sh
set -e
mkdir -p {data}
Flow --rep_create --convert_conf {config}
Flow --rep_create_pids --rep {repository}"""


def write_configs(
    code: CodeFolder, workdir: Path, folder: Path, name: str, left_out: Sequence[str] = (), only: Sequence[str] = ()
) -> list[str]:
    """Returns warnings."""
    if not re.fullmatch(r"\w[\w.-]*", name):
        raise UsageError(f"{name!r} cannot name a repository; use letters, digits, dots, hyphens and underscores.")
    final, configs = FinalFiles(workdir), workdir / "rep_configs"
    chunks = {signal: found for signal, found in final.present().items() if signal not in left_out}
    undefined = [signal for signal in (*left_out, *chunks) if signal not in code.signals]
    if unknown := next(iter(undefined or [signal for signal in only if signal not in chunks]), None):
        raise UsageError(f"No signal '{unknown}' is defined and loaded; {suggest(unknown, chunks)}")
    if absent := [signal for signal in FORCED if signal not in chunks]:
        raise UsageError(
            f"A repository needs {' and '.join(FORCED)}, and no row of {absent[0]} is kept; load it first."
        )
    dictionaries, warnings = _write_dictionaries(code, workdir, chunks)
    write_text(configs / f"{name}.signals", signals_file(s for s in code.signals.values() if s.name not in left_out))
    settings = [
        ("DESCRIPTION", name),
        ("RELATIVE", 1),
        ("SAFE_MODE", 1),
        ("MODE", 3),
        ("PREFIX", f"data/{name}_rep"),
        ("CONFIG", f"{name}.repository"),
        ("SIGNAL", f"{name}.signals"),
        ("FORCE_SIGNAL", ",".join(FORCED)),
        ("DIR", configs),
        ("OUTDIR", folder),
        *([("LOAD_ONLY", ",".join(only))] if only else ()),
        *(("DICTIONARY", f"dicts/{file}") for file in dictionaries),
        *(("DATA", f"../FinalSignals/{signal}.{chunk}") for signal, found in chunks.items() for chunk in found),
    ]
    write_text(config := configs / f"{name}.convert_config", "\n".join(f"{key}\t{value}" for key, value in settings))
    paths = {"config": str(config), "repository": str(folder / f"{name}.repository"), "data": str(folder / "data")}
    write_text(configs / "load_with_medpython.py", _PYTHON_SCRIPT.format(settings=_LOADER_SETTINGS, **paths))
    write_text(
        script := configs / "load_with_flow.sh", _FLOW_SCRIPT.format(**{k: shlex.quote(v) for k, v in paths.items()})
    )
    script.chmod(0o750)
    if partial := len(final.patients(FORCED[0]) ^ final.patients(FORCED[1])):
        warnings.append(f"{partial:,} patients have only one of {' and '.join(FORCED)}; the loader leaves them out.")
    return warnings


def _write_dictionaries(code: CodeFolder, workdir: Path, loaded: Iterable[str]) -> tuple[list[str], list[str]]:
    folder, final = workdir / "rep_configs" / "dicts", FinalFiles(workdir)
    given = [path for place in (code.root / "dicts", workdir / "client_dicts") for path in sorted(place.glob("[!.]*"))]
    definitions, sets, undefined = {}, {}, []
    for signal in (name for name in loaded if "1" in code.signals[name].v_categ):
        dictionary, counts = Dictionary(signal), final.categories(signal)
        for path in given:
            dictionary.read(path)
        undefined += [f"{signal}\t{name}\t{counts[name]}" for name in dictionary.complete(counts)]
        definitions[f"dict.{signal}"] = dictionary.definitions_file()
        if dictionary.sets:
            sets[f"dict.{signal}.sets"] = dictionary.sets_file()
    shutil.rmtree(folder, ignore_errors=True)
    for file, text in (definitions | sets).items():
        write_text(folder / file, text)
    write_text(listed := workdir / "outputs" / "undefined_codes.tsv", "\n".join(["signal\tcode\trows", *undefined]))
    told = [f"{len(undefined):,} codes are in no dictionary; they are defined, and listed in {listed}."]
    return [*definitions, *sets], told if undefined and given else []


def export_repository(
    code: CodeFolder, db: DuckDBPyConnection, tables: Mapping[str, str], folder: Path
) -> tuple[dict[str, int], list[str]]:
    """The final files and configs, and with medpython the repository itself."""
    final = FinalFiles(folder)
    for signal, chunks in final.present().items():
        for chunk in chunks:
            final.remove(signal, chunk)
    rows = {s.name: final.write(db, s, f"({tables[f'checked.{s.table}']})", 0) for s in code.signals.values()}
    if (ids := PatientIds(Home(code.workdir))).renumbered:
        final.write_ids(ids.known)
    rows = {signal: count for signal, count in rows.items() if count}
    shutil.rmtree(folder / "repository", ignore_errors=True)
    if absent := [signal for signal in FORCED if signal not in rows]:
        return rows, [f"No repository was made, since no row of {absent[0]} is kept."]
    warnings = write_configs(code, folder, folder / "repository", "signals")
    if find_spec("med"):
        _build(folder)
    return rows, warnings


def _build(folder: Path) -> None:
    """Runs the loader in a process of its own, since it ends its process on some faults and prints patients' rows."""
    make_folder(folder / "repository")
    done = subprocess.run([sys.executable, folder / "rep_configs" / "load_with_medpython.py"], capture_output=True)
    write_text(log := folder / "outputs" / "loader.log", (done.stdout + done.stderr).decode(errors="replace"))
    if done.returncode:
        raise StepError(f"medpython could not build the repository; its output is in {log}.")
