"""The real loader, as the judge. It runs in a process of its own, since it exits on some faults."""

import json
import os
import subprocess
import sys
from pathlib import Path

from pipeline_tests.forking import Forked

READ = """
import json, sys, med
rep = med.PidRepository()
names = sys.argv[2].split(",")
assert rep.read_all(sys.argv[1], [], names) >= 0
found = {name: rep.get_sig(name).astype(object).values.tolist() for name in names}
if len(sys.argv) > 3:
    section = rep.dict.section_id("DIAGNOSIS")
    members = rep.dict.prep_sets_lookup_table(section, [sys.argv[3]])
    rows = rep.get_sig("DIAGNOSIS", translate=False)
    found = sorted({int(pid) for pid, code in zip(rows["pid"], rows["val0"]) if members[int(code)]})
print("\\n" + json.dumps(found))
"""


def python(*words, expect=0, **options):
    done = subprocess.run([sys.executable, *map(str, words)], capture_output=True, text=True, **options)
    assert done.returncode == expect, done.stdout[-2000:] + done.stderr[-4000:]
    return done


def forked(script, *words, expect=0, typed=""):
    """As `python`, for a script that imports healthpipe."""
    process = Forked([script, *words], Path.cwd(), os.environ, typed=typed)
    out, err = process.communicate()
    assert process.returncode == expect, out[-2000:] + err[-4000:]
    return subprocess.CompletedProcess(words, expect, out, err)


def read_back(repository, *signals):
    """Sorted rows by signal. A category is the set of its names, and a number is rounded as 32 bits allow."""

    def cell(value):
        return frozenset(value.split("|")) if isinstance(value, str) else float(f"{value:.6g}") if value % 1 else value

    found = json.loads(python("-c", READ, repository, ",".join(signals)).stdout.splitlines()[-1])
    return {name: [tuple(map(cell, row)) for row in rows] for name, rows in found.items()}


def patients_with(repository, code):
    return json.loads(python("-c", READ, repository, "DIAGNOSIS", code).stdout.splitlines()[-1])
