"""The dbt peer for a night of changes: incremental models, and a snapshot of each table."""

import json
from pathlib import Path

from bare_duckdb import TYPES, judged

START = {"observations": "DATE"}


def key_of(table: str) -> list[str]:
    keyed = {"patients": ["Id"], "encounters": ["PATIENT", "Id"]}
    return keyed.get(table, ["PATIENT", "ENCOUNTER", "CODE", START.get(table, "START")])


def write_project(folder: Path, export: Path, as_of: object) -> list[object]:
    """Returns the arguments that add the export to what the folder's database holds."""
    for part in ("models", "snapshots"):
        (folder / part).mkdir(parents=True, exist_ok=True)
    for table in TYPES:
        rows = judged(table, f"{{{{ ref('sent_{table}') }}}}", str(as_of))
        rows = rows.replace("raw_patients)", "{{ ref('raw_patients') }})")
        view = f"{{{{ ref('judged_{table}') }}}}"
        record = f"concat_ws('|', {', '.join(f'{chr(34)}{column}{chr(34)}' for column in key_of(table))})"
        added = "{{ config(materialized='incremental', incremental_strategy='append') }}"
        merged = "{{ config(materialized='incremental', incremental_strategy='delete+insert', unique_key='record') }}"
        sent = f"read_csv('{export / table}.csv', all_varchar = true, header = true)"
        for name, sql in {
            "sent": f"FROM {sent} UNION ALL BY NAME SELECT NULL::VARCHAR AS DELETED WHERE false",
            "raw": f"{added} FROM {{{{ ref('sent_{table}') }}}}",
            "judged": f"{{{{ config(materialized='view') }}}} {rows}",
            "kept": f"{merged} SELECT * EXCLUDE (rule), {record} AS record, DATE '{as_of}' AS sent_on "
            f"FROM {view} WHERE rule IS NULL",
            "quarantine": f"{added} FROM {view} WHERE rule IS NOT NULL",
        }.items():
            (folder / "models" / f"{name}_{table}.sql").write_text(sql)
        # A snapshot needs one row per key, and looks only at the night's.
        (folder / "snapshots" / f"{table}.sql").write_text(f"""
            {{% snapshot history_{table} %}}
            {{{{ config(target_schema='main', unique_key='record', strategy='timestamp', updated_at='sent_on') }}}}
            SELECT DISTINCT ON (record) * REPLACE (sent_on::TIMESTAMP AS sent_on)
            FROM {{{{ ref('kept_{table}') }}}} WHERE sent_on = DATE '{as_of}'
            {{% endsnapshot %}}""")
    output = {"type": "duckdb", "path": str(folder / "ehr.duckdb"), "threads": 2}
    project = {"name": "ehr", "profile": "ehr", "models": {"ehr": {"+materialized": "table"}}}
    (folder / "dbt_project.yml").write_text(json.dumps(project | {"flags": {"send_anonymous_usage_stats": False}}))
    (folder / "profiles.yml").write_text(json.dumps({"ehr": {"target": "dev", "outputs": {"dev": output}}}))
    return ["build", "--no-version-check", "--project-dir", folder, "--profiles-dir", folder]
