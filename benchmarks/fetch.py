"""Fetches a night that changes 1% of a table in PostgreSQL, against psql's COPY of the whole table to a file.

The target, for five million rows, is the time of the COPY, in under 1 GB.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import count
from pathlib import Path

from measure import HEALTHPIPE, compare, measure

sys.path.insert(0, str(Path(__file__).parents[1]))
from pipeline.fetching import fetch
from pipeline.sources import find_source
from pipeline.store.disk.home import Home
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
NIGHT = """
    DELETE FROM visits WHERE visit_id % 1000 = {night};
    UPDATE visits SET kg = kg + 1, edited = edited + interval '1 s' WHERE visit_id % 125 = 50 + {night};
    INSERT INTO visits (visit_id) SELECT -1000 * n - {night} FROM generate_series(1, {rows} / 1000) n
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=5_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with postgresql() as url, tempfile.TemporaryDirectory() as scratch:
        folder, nights = Path(scratch), count()

        def do(*statements: str) -> None:
            subprocess.run(["psql", url, *(f"-qc{each}" for each in statements), "-cVACUUM ANALYZE", "-q"], check=True)

        def change() -> None:
            do(NIGHT.format(night=next(nights), rows=options.rows))

        def night(_: int) -> list[object]:
            change()
            return [*command, "--no-run"]

        do(TABLE.format(rows=options.rows), "ALTER TABLE visits ADD PRIMARY KEY (visit_id)")
        (folder / "home" / "sources").mkdir(parents=True)
        (folder / "home" / "sources" / "clinic.py").write_text(SOURCE)
        (folder / "home" / "healthpipe.toml").write_text(f'[clinic]\nmode = "merge"\n[clinic.fetch]\nfrom = "{url}"\n')
        command = [*HEALTHPIPE, "fetch", "clinic", "--home", folder / "home"]
        copy = ["psql", url, "-qc", f"\\copy visits TO '{folder / 'visits.csv'}' CSV HEADER"]
        measure(command)
        compare({"`COPY` to a file, by psql": lambda _: copy, "A night's `fetch --no-run`": night}, options.repeats)

        ratios, source = [], find_source(home := Home(folder / "home"), "clinic")
        for _ in range(options.repeats + 1):
            change()
            started = time.perf_counter()
            subprocess.run(copy, check=True)
            copied = time.perf_counter()
            if not fetch(home, source).deliveries:
                sys.exit("Nothing was fetched.")
            ratios.append((time.perf_counter() - copied) / (copied - started))
        print(f"\nWithout starting Python, a fetch takes {statistics.median(ratios[1:]):.2f} times as long as COPY.")


if __name__ == "__main__":
    main()
