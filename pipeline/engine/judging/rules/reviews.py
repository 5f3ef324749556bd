"""Turns the table `pairs` into review items, each with a lasting id and whatever verdict it has had."""

from pipeline.engine.task import Task
from pipeline.model.declaration.tables import Table
from pipeline.sqltext import literal


def open_reviews(task: Task, table: Table, *, accepted: bool) -> None:
    """Fills the table `reviewed`. Only an item that is still pending leaves a finding."""
    batch = literal(task.batch)
    # An id names the records and not their rows or the rule, so one verdict holds in every later delivery.
    subject = f"""CASE kind
        WHEN 'copies' THEN [topic]
        WHEN 'pair' THEN list_sort([record_key, other_key])
        ELSE [rules.id, coalesce(record_key, {batch} || ':' || _row)]
    END"""
    whose = literal([task.plan.source.name, task.scope, table.name])
    # A mended row answers the question about its old copy, and if it took the contested value, about every copy.
    replaced = [each.row for each in task.around.replaced]
    taken = [each.row for each in task.around.replaced if each.same_value]
    mended = f"_row IN {literal(replaced)} OR topic IN (SELECT topic FROM pairs WHERE _row IN {literal(taken)})"
    unsettled = f"if({mended}, 'replaced', {literal('accepted' if accepted else 'pending')})"
    task.connection.execute(f"""
        CREATE TABLE reviewed AS
        SELECT *, coalesce(verdict, {unsettled}) AS status FROM (
            SELECT pairs.*, rules.id AS rule_id,
                   CASE WHEN topic IS NOT NULL THEN 'copies' WHEN other_row IS NULL THEN 'row' ELSE 'pair' END AS kind,
                   left(sha256(array_to_string({whose} || {subject}, chr(31))), 12) AS review_id
            FROM pairs JOIN rules USING (rule)
        ) LEFT JOIN verdicts USING (review_id);

        DELETE FROM found USING reviewed
        WHERE found._row = reviewed._row AND found.rule = reviewed.rule AND kind = 'row' AND status <> 'pending';

        INSERT INTO found BY NAME
        WITH pending AS (FROM reviewed WHERE kind = 'pair' AND status = 'pending')
        SELECT DISTINCT ON (_row, rule) * FROM (
            SELECT _row, rule, other_batch, other_row FROM pending
            UNION ALL SELECT other_row, rule, {batch}, _row FROM pending WHERE other_batch = {batch}
        ) ORDER BY _row, rule, other_batch, other_row;
    """)


def reviews_query(whose: str, reviewed: str) -> str:
    return f"""
        SELECT review_id, kind, {whose}, rule_id AS rule, record_key, _row AS row_number, other_key, other_batch,
               other_row, agrees, differs, confidence, status, file, sheet, other_file, other_sheet
        FROM {reviewed} ORDER BY _row, other_batch, other_row, rule_id, review_id
    """
