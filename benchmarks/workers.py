"""Times a backfill on the local cluster with one worker and with two. Each worker's DuckDB has one thread."""

import argparse
import sys
import tempfile
import time
from pathlib import Path

from cloning import AS_OF, REAL_EXPORT, clone, small_export

sys.path.append(str(Path(__file__).parents[1]))

from deploy.client import backfill, run_statuses
from deploy.local import Cluster
from pipeline.batches.arrival.requests import Request, requested_batch
from pipeline.sources.ehr import source
from pipeline.store.disk.home import Home
from pipeline.store.lake.batches import save_batch


def seconds_with(workers: int, export: Path, batches: int, port: int) -> float:
    home, names = Home(export.with_name(f"home{workers}")).create(), [f"facility{n}" for n in range(batches)]
    (home.root / "healthpipe.toml").write_text("threads = 1\nfollow = false")
    for name in names:
        save_batch(home, requested_batch(home, source, Request(name, export, AS_OF)))
    with Cluster(home) as cluster:
        cluster.start(workers, port)
        backfill(port, "ehr", names)
        while set(run_statuses(port)) <= {"QUEUED", "NOT_STARTED"}:
            time.sleep(0.5)
        started = time.perf_counter()
        while (statuses := run_statuses(port)) != ["SUCCESS"] * batches:
            assert "FAILURE" not in statuses
            time.sleep(1)
        return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--export", type=Path, default=REAL_EXPORT)
    parser.add_argument("--batches", type=int, default=6)
    parser.add_argument("--port", type=int, default=3099)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        rows = clone(small_export(options.export, Path(folder)), export := Path(folder) / "export", range(59))
        one, two = (seconds_with(workers, export, options.batches, options.port) for workers in (1, 2))
    print(
        f"{options.batches} batches of {rows:,} rows: {one:.0f} s with one "
        f"worker, {two:.0f} s with two ({one / two:.2f}x)"
    )


if __name__ == "__main__":
    main()
