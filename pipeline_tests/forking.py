"""Runs the command line in a forked process, which spares each call the seconds that its imports take."""

import multiprocessing
import os
import sys
import tempfile
import time
from pathlib import Path

PROCESSES = multiprocessing.get_context("forkserver")
SLOW_TO_IMPORT = [
    "pipeline.cli",
    "pipeline.running.deliveries",
    "pandera.pandas",
    "pandera.backends.pandas.builtin_checks",
    "pipeline.orchestration.definitions",
    "pipeline.tracing.records",
    "pipeline.upkeep.repair",
    "pipeline.sources.ehr",
    "dagster._core.storage.legacy_storage",
    "splink",
]
PROCESSES.set_forkserver_preload([__name__, *SLOW_TO_IMPORT])


def run_forked(words, prelude, folder, environment):
    """Returns the exit status, and what it wrote to standard output and standard error."""
    with tempfile.TemporaryDirectory() as scratch:
        logs = [Path(scratch) / name for name in ("out", "err")]
        process = PROCESSES.Process(target=_main, args=(list(map(str, words)), prelude, folder, environment, logs))
        process.start()
        process.join(600)
        return process.exitcode, *(log.read_text() for log in logs)


def _main(words, prelude, folder, environment, logs):
    from pipeline.cli import main

    for descriptor, log in enumerate(logs, 1):
        os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT), descriptor)
    os.environ.clear()
    os.environ.update(environment)
    time.tzset()
    os.chdir(folder)
    sys.argv = ["healthpipe", *words]
    exec(prelude, {})
    main()
