"""Times one load.py on `ETL_Infra` and on `pipeline.signals`, with 10 million lab rows.

The target is 0.17 of `ETL_Infra`'s time.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import duckdb
from measure import compare

LOAD = """
import sys
import pandas as pd
from {module} import finish_prepare_load, prepare_final_signals

data, work = sys.argv[1:]

def labs(batch_size, start_batch):
    for number, chunk in enumerate(pd.read_csv(f"{{data}}/labs.csv", chunksize=batch_size)):
        if number >= start_batch:
            yield chunk

prepare_final_signals(pd.read_csv(f"{{data}}/people.csv"), work, "BDATE,GENDER", 0, override="n")
prepare_final_signals(labs, work, "labs", 1_000_000, override="n")
finish_prepare_load(work, f"{{work}}/out", "bench")
"""
UNIT = """
df = df.rename(columns={"day": "time_0", "result": "value_0"})
df = df[df["value_0"] > 0][["pid", "signal", "time_0", "value_0"]]
"""
DATA = """
COPY (
    SELECT pid, unnest(['BDATE', 'GENDER']) AS signal, unnest([19400101 + 10000 * (pid % 60), 1 + pid % 2]) AS value_0
    FROM range(1, {rows} // 100 + 1) AS patients(pid)
) TO '{folder}/people.csv';
COPY (
    SELECT 1 + hash(n) % ({rows} // 100) AS pid, ['HbA1C', 'BMI', 'Weight', 'Height'][1 + n % 4] AS signal,
           strftime(DATE '2005-01-01' + (hash(n, 1) % 7000)::INTEGER, '%Y%m%d') AS day,
           round([6, 27, 75, 167][1 + n % 4] * (0.85 + hash(n, 2) % 300 / 1000) * (n % 1001 > 0)::INTEGER, 1) AS result
    FROM range({rows}) AS results(n)
) TO '{folder}/labs.csv';
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--repeats", type=int, default=1)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)

        def case(module: str, rows: int) -> object:
            (code := work / f"{module}-{rows}" / "signal_processings").mkdir(parents=True)
            (code / "labs.py").write_text(UNIT)
            (script := code.with_name("load.py")).write_text(LOAD.format(module=module))
            duckdb.connect().execute(DATA.format(rows=rows, folder=code.parent))
            return lambda n: [sys.executable, script, code.parent, code.with_name(f"work{n}")]

        cases = {
            "`ETL_Infra`": case("ETL_Infra.etl_process", options.rows),
            "`pipeline.signals`": case("pipeline.signals", options.rows),
            "`pipeline.signals`, a fifth of the rows": case("pipeline.signals", options.rows // 5),
        }
        compare(cases, options.repeats)


if __name__ == "__main__":
    main()
