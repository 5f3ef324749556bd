"""Full and read-only disks, deliveries that move under a run, and homes that move or are too new."""

import shutil
import subprocess

import pytest

from pipeline_tests.faults.clinic import (
    NEW,
    READERS_QUERY,
    SEES_NEW,
    SEES_OLD,
    faults,
    run_new,
    seen,
    seen_in_the_warehouse_file,
    with_old_published,
)
from pipeline_tests.kit import Bench, contents

pytestmark = pytest.mark.slow

# Root may write anywhere until it gives up its capabilities.
AS_AN_ORDINARY_USER = """
    import ctypes, os
    if os.geteuid() == 0:
        assert ctypes.CDLL(None).capset((ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()) == 0
"""


def finishes(bench):
    bench.cli(*run_new(bench))
    assert (seen(bench), faults(bench)) == (SEES_NEW, [])


@pytest.mark.parametrize("largest", [100, 1500, 50_000])
def test_writes_that_fail(bench, largest):
    with_old_published(bench)
    limit = f"import resource; resource.setrlimit(resource.RLIMIT_FSIZE, ({largest}, {largest}))"
    bench.cli(*run_new(bench), prelude=limit, expect=1, cold=True)
    assert seen(bench) in (SEES_OLD, SEES_NEW)
    finishes(bench)


@pytest.mark.long
@pytest.mark.parametrize("free_kb", [0, 8, 24, 60, 150, 300, 600, 1000, 1500, 2500])
def test_a_disk_that_fills(bench, free_kb):
    bench.home.root.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", bench.home.root]).returncode:
        pytest.skip("this user cannot mount a small disk")
    try:
        with_old_published(bench)
        bench.cli("run", "own", bench.home.inbox("own") / "old")
        (filler := bench.home.root / "filler").write_bytes(
            bytes(shutil.disk_usage(bench.home.root).free - 1024 * free_kb)
        )
        out, err = (process := bench.start(*run_new(bench))).communicate()
        assert "Traceback" not in err and process.returncode in (0, 1), out + err
        assert seen(bench) in ((SEES_OLD, SEES_NEW) if process.returncode else (SEES_NEW,))
        filler.unlink()
        finishes(bench)
    finally:
        subprocess.run(["umount", "-l", bench.home.root], check=True)


def test_a_read_only_home_is_read_and_not_written(bench):
    with_old_published(bench)
    before = contents(bench.home.root)
    subprocess.run(["chmod", "-R", "a-w", bench.home.root], check=True)
    for words in (run_new(bench), ["undo", "own", "old"]):
        assert "Permission denied" in bench.cli(*words, prelude=AS_AN_ORDINARY_USER, expect=1).stderr
    for words in (["status"], ["sql", READERS_QUERY], ["why", "own", "a"], ["verify"]):
        bench.cli(*words, prelude=AS_AN_ORDINARY_USER)
    subprocess.run(["chmod", "-R", "u+w", bench.home.root], check=True)
    assert contents(bench.home.root) == before
    finishes(bench)


@pytest.mark.parametrize("change", ["file.path.unlink(missing_ok=True)", "file.path.write_text('id,age\\nz,9\\n')"])
def test_a_delivery_that_changes_or_vanishes_mid_run(bench, change):
    with_old_published(bench)
    prelude = f"""
        from pipeline.engine.reading.raw import RawLayer
        write = RawLayer.write
        RawLayer.write = lambda layer, files, *rest: ([{change} for file in files], write(layer, files, *rest))[1]
    """
    assert "visits.csv" in bench.cli(*run_new(bench), prelude=prelude, expect=2).stderr
    assert seen(bench) == SEES_OLD
    (bench.home.inbox("own") / "new" / "visits.csv").write_text(NEW)
    finishes(bench)


def test_a_home_is_restored_elsewhere_from_a_copy(bench):
    with_old_published(bench)
    bench.cli("run", "own", bench.home.inbox("own") / "old")
    restored = Bench(bench.root / "else where")
    shutil.copytree(bench.home.root, restored.home.root, copy_function=shutil.copyfile)
    shutil.rmtree(bench.home.root)
    assert restored.json("status")[0]["readers_see"] == "yes"
    assert seen_in_the_warehouse_file(restored) == SEES_OLD
    finishes(restored)
    assert not bench.home.root.exists()


def test_a_newer_format_is_refused_untouched(bench):
    with_old_published(bench)
    (bench.home.lake / "format.json").write_text('{"format": 99}')
    before = contents(bench.home.root)
    for words in (run_new(bench), ["status"], ["undo", "own", "old"], ["verify", "--repair"], ["prune"], ["demo"]):
        assert "upgrade healthpipe" in bench.cli(*words, expect=2).stderr
    assert contents(bench.home.root) == before


def test_nothing_with_patient_data_is_open_to_the_world(bench):
    with_old_published(bench)
    given = set(bench.root.rglob("*"))
    for words in (run_new(bench), ["release", "own", "new", "visits", 5], ["export", "own", "--to", "out"]):
        bench.cli(*words, prelude="import os; os.umask(0)")
    ours = [path for path in bench.root.rglob("*") if path not in given or path.is_relative_to(bench.home.lake)]
    assert (
        len(ours) > 30 and [path for path in ours if path.stat().st_mode & 0o007 and ".locks" not in path.parts] == []
    )
