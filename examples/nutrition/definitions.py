from pathlib import Path

import dagster as dg
import pandas as pd
from dagster_duckdb import DuckDBResource

from pipeline.dagster import definitions, published

HOME = Path(__file__).parent


@dg.asset(
    deps=[published("screening")],
    ins={"coverage": dg.AssetIn(["screening", "gold", "coverage"], input_manager_key="healthpipe_tables")},
)
def villages_to_visit(coverage: pd.DataFrame) -> list[str]:
    return list(coverage[coverage.percent < 30].village)


@dg.asset(deps=[published("screening")])
def villages_screened(healthpipe_warehouse: DuckDBResource) -> int:
    with healthpipe_warehouse.get_connection() as db:
        return len(db.sql("FROM screening_gold.coverage WHERE percent > 0"))


defs = dg.Definitions.merge(
    definitions(["census", "screening"], HOME), dg.Definitions(assets=[villages_to_visit, villages_screened])
)
