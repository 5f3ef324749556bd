"""Runs the command line or a script in a forked process, which spares each call the seconds that its imports take."""

import multiprocessing
import os
import runpy
import sys
import tempfile
import time
from pathlib import Path

PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["pipeline_tests.preloaded"])


class Forked:
    """Is asked how it went as a `subprocess.Popen` is. `words` begin with `healthpipe`, or with a script's path."""

    def __init__(self, words, folder, environment, prelude="", typed=""):
        self._scratch = tempfile.TemporaryDirectory()
        self._streams = [Path(self._scratch.name) / name for name in ("in", "out", "err")]
        self._streams[0].write_text(typed)
        given = (list(map(str, words)), folder, dict(environment), prelude, self._streams)
        self._process = PROCESSES.Process(target=_main, args=given)
        self._process.start()

    def poll(self):
        return self._process.exitcode

    returncode = property(poll)

    def communicate(self, timeout=600):
        self._process.join(timeout)
        with self._scratch:
            return tuple(stream.read_text() for stream in self._streams[1:])


def _main(words, folder, environment, prelude, streams):
    from pipeline.cli import main

    sys.stdin = streams[0].open()
    for descriptor, log in enumerate(streams[1:], 1):
        os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT), descriptor)
    os.environ.clear()
    os.environ.update(environment)
    time.tzset()
    os.chdir(folder)
    sys.argv = words
    exec(prelude, {})
    main() if words[0] == "healthpipe" else _run_as_python_does(words[0])


def _run_as_python_does(script):
    sys.path.insert(0, str(Path(script).parent))
    try:
        runpy.run_path(script, run_name="__main__")
    except Exception:
        sys.excepthook(*sys.exc_info())
        sys.exit(1)
