"""A small source, two of its deliveries, and what readers may see of them."""

import duckdb

from pipeline.upkeep.verification import verify_home
from pipeline_tests.kit import write_files

SOURCE = """
    source = Source("own", hold_above=1, tables=[Table("visits", key=["id"], columns=[Code("id"), Integer("age")],
        rules=[Quarantine("too_old", "age > 120")])], derived=[Derived("total", layer="gold", reads=["clean.visits"],
        sql="SELECT sum(age) AS years FROM clean.visits", columns=[Integer("years")])])
"""
OLD, NEW = "id,age\na,10\nb,20\nc,200\n", "id,age\nd,1\ne,2\nf,3\ng,300\n"
# Kept rows, the derived total, quarantined rows, and the ledger's rows in.
SEES_OLD, SEES_NEW, SEES_BOTH = (2, 30, 1, 3), (3, 6, 1, 4), (5, 36, 2, 7)
READERS_QUERY = """
    SELECT (SELECT count(*) FROM own_clean.visits), (FROM own_gold.total), (SELECT count(*) FROM own_quarantine.visits),
           (SELECT sum(rows_in) FROM audit.ledger WHERE is_current AND source = 'own')
"""


def with_old_published(bench, mode="snapshot"):
    """Returns the source. The new delivery waits in the inbox."""
    source = bench.declare(SOURCE)
    bench.settings(f'mode = "{mode}"')
    bench.run(source, write_files(bench.home.inbox("own") / "old", visits=OLD), batch="old")
    write_files(bench.home.inbox("own") / "new", visits=NEW)
    return source


def run_new(bench):
    return ["run", "own", bench.home.inbox("own") / "new"]


def seen(bench):
    return bench.sql(READERS_QUERY)[0]


def seen_in_the_warehouse_file(bench):
    with duckdb.connect(bench.home.warehouse, read_only=True) as warehouse:
        return warehouse.execute(READERS_QUERY).fetchone()


def faults(bench):
    return verify_home(bench.home, lambda message: None)
