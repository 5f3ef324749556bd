"""Compares what the rules found in the damaged copy with the log of the damage."""

from pathlib import Path
from typing import Literal, cast

from pipeline.engine.database import records, write_parquet
from pipeline.engine.plan import derived_step
from pipeline.engine.steps.build import Build
from pipeline.engine.task import Task
from pipeline.model.columns.types import Integer, Text
from pipeline.model.declaration.tables import Derived
from pipeline.model.facts.places import ROWS_PER_PART
from pipeline.model.facts.steps import ScoreFacts
from pipeline.sqltext import literal, parquet

COUNTS: tuple[Literal["injected", "caught", "missed", "false_alarms"], ...] = (
    "injected",
    "caught",
    "missed",
    "false_alarms",
)
SCORE = derived_step(
    Derived(
        "score",
        layer="drill",
        about="For each rule, how much of the drill's damage it caught, and its false alarms.",
        sql="",
        reads=(),
        key=["rule"],
        columns=[Text("rule", required=True), *(Integer(count, required=True) for count in COUNTS)],
    )
)


def score(task: Task, undamaged: Build, damaged: Build, log: Path) -> ScoreFacts:
    def findings(build: Build) -> str:
        return parquet(*(build.path(f"findings.{table.name}") for table in build.source.tables))

    rules = literal(sorted({kind.expect for kind in damaged.source.drill}))
    query = f"""
        WITH planted AS (
            SELECT DISTINCT table_name, part * {ROWS_PER_PART} + row_number AS row_number,
                   part * {ROWS_PER_PART} + copy_of_row AS copy_of_row, rule, action
            FROM {parquet(log)}
        ), touched AS (
            SELECT table_name, unnest([row_number, copy_of_row]) AS row_number FROM planted
        ), caught AS (
            -- Of a row and its copy, a rule may fire on either.
            SELECT DISTINCT table_name, planted_row, rule FROM (
                SELECT table_name, rule, action, row_number AS planted_row,
                       unnest([row_number, copy_of_row]) AS row_number FROM planted
            ) SEMI JOIN {findings(damaged)} USING (table_name, row_number, rule, action)
        ), alarms AS (
            SELECT DISTINCT table_name, row_number, rule FROM {findings(damaged)} AS damaged
            ANTI JOIN touched USING (table_name, row_number)
            ANTI JOIN {findings(undamaged)} AS undamaged USING (table_name, row_number, rule)
        )
        SELECT rule, injected, caught, injected - caught AS missed, false_alarms FROM (
            SELECT rule,
                   (SELECT count(*) FROM planted WHERE planted.rule = scored.rule) AS injected,
                   (SELECT count(*) FROM caught WHERE caught.rule = scored.rule) AS caught,
                   (SELECT count(*) FROM alarms WHERE alarms.rule = scored.rule) AS false_alarms
            FROM unnest({rules}) AS scored(rule)
        ) ORDER BY rule
    """
    write_parquet(task.connection, query, task.target("derived"))
    lines = records(task.connection, f"FROM {parquet(task.target('derived'))}")
    return cast(ScoreFacts, {**{count: sum(line[count] for line in lines) for count in COUNTS}, "rules": lines})
