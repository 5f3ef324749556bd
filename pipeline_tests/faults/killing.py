"""A command that is killed before its nth change to the home. It is apart, so that no fork imports the tests."""

import os
import signal
import sys
from itertools import count
from pathlib import Path

from dagster import DagsterInstance

from pipeline.batches.publishing import compaction
from pipeline.sources import find_source
from pipeline_tests.forking import PROCESSES
from pipeline_tests.kit import Bench
from pipeline_tests.orchestration.operator import Dagster

CHANGES = {"os.rename", "os.remove", "os.mkdir", "os.chmod", "shutil.rmtree", "dagster.event"}


def command_line(home, words, kill_at, in_dagster):
    from pipeline.cli import main

    compaction.MOST_FILES = 1
    points, store = count(), DagsterInstance.handle_new_event

    def hook(event, arguments):
        writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if (writes or event in CHANGES) and str(arguments[0]).startswith(home) and next(points) == kill_at:
            os.kill(os.getpid(), signal.SIGKILL)

    DagsterInstance.handle_new_event = lambda *given, **more: (sys.audit("dagster.event", home), store(*given, **more))
    sys.addaudithook(hook)
    if in_dagster:
        bench = Bench(Path(home).parent)
        with Dagster(bench, find_source(bench.home, "own"), stored=True) as dagster:
            sys.exit(not dagster.run("new").success)
    sys.argv = ["healthpipe", *map(str, words), "--home", home]
    main()


def exit_status(bench, words, kill_at=None, in_dagster=False):
    process = PROCESSES.Process(target=command_line, args=(str(bench.home.root), words, kill_at, in_dagster))
    process.start()
    process.join(300)
    return process.exitcode
