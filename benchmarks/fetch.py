"""Fetches rows from a PostgreSQL server that it starts, against psql's COPY of them to a file."""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from measure import HEALTHPIPE, compare

sys.path.insert(0, str(Path(__file__).parents[1]))
from pipeline.fetching import fetch
from pipeline.sources import find_source
from pipeline.store.home import Home
from pipeline_tests.fetching.servers import postgresql

TABLE = """
    CREATE TABLE visits AS SELECT
        n AS visit_id, md5((n / 10)::text)::uuid AS patient_id, timestamp '2025-01-01' + n * interval '17 s' AS edited,
        date '2020-01-01' + n % 2000 AS day, 'ward ' || n % 40 AS ward, (n % 900 + 400) / 10.0::float8 AS kg,
        (n % 70000 / 100.0)::numeric(8, 2) AS cost, n % 7 = 0 AS urgent, 'E' || n % 300 AS code,
        CASE WHEN n % 3 = 0 THEN 'Seen, and told to come back in ' || n % 30 || ' days' END AS note
    FROM generate_series(1, {rows}) n
"""
SOURCE = """
from pipeline import *
source = Source("clinic", tables=[Table("visits", key=["visit_id"], version="edited", columns=[
    Integer("visit_id"), Code("patient_id"), Timestamp("edited"), Date("day"), Text("ward"), Number("kg"),
    Number("cost"), Boolean("urgent"), Code("code"), Text("note")])])
"""


def new_home(folder: Path, url: str, mode: str) -> Path:
    home = Path(tempfile.mkdtemp(dir=folder))
    (home / "sources").mkdir()
    (home / "sources" / "clinic.py").write_text(SOURCE)
    (home / "healthpipe.toml").write_text(f'[clinic]\nmode = "{mode}"\n[clinic.fetch]\nfrom = "{url}"\n')
    return home


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    with postgresql() as url, tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        subprocess.run(["psql", url, "-qc", TABLE.format(rows=options.rows), "-c", "VACUUM ANALYZE"], check=True)
        copy = ["psql", url, "-qc", f"\\copy visits TO '{folder / 'visits.csv'}' CSV HEADER"]

        def command(mode: str) -> list[object]:
            return [*HEALTHPIPE, "fetch", "clinic", "--no-run", "--home", new_home(folder, url, mode)]

        cases = {f"`fetch --no-run`, {mode}": lambda _, mode=mode: command(mode) for mode in ("snapshot", "merge")}
        compare({"`COPY` to a file, by psql": lambda _: copy, **cases}, options.repeats)

        ratios = []
        for _ in range(options.repeats + 1):
            source = find_source(home := Home(new_home(folder, url, "snapshot")), "clinic")
            started = time.perf_counter()
            subprocess.run(copy, check=True)
            copied = time.perf_counter()
            if not fetch(home, source).deliveries:
                sys.exit("Nothing was fetched.")
            ratios.append((time.perf_counter() - copied) / (copied - started))
        print(f"\nWithout starting Python, a fetch takes {statistics.median(ratios[1:]):.2f} times as long as COPY.")


if __name__ == "__main__":
    main()
