from pathlib import Path

import dagster as dg

from pipeline.dagster import definitions, published, read_table

HOME = Path(__file__).parent


@dg.asset(deps=[published("screening")])
def villages_to_visit() -> list[str]:
    coverage = read_table("screening_gold.coverage", HOME)
    return list(coverage[coverage.percent < 30].village)


defs = dg.Definitions.merge(definitions(["census", "screening"], HOME), dg.Definitions(assets=[villages_to_visit]))
