"""The log, the ledger as JSON and as a chart, and any figures that the source asks for as JSON."""

import json
from pathlib import Path
from typing import cast

import pyarrow.parquet as pq

from pipeline.assessment import Assessment
from pipeline.assessment.findings import assess
from pipeline.assessment.outcome import outcome_of
from pipeline.batches.publishing.changes import in_words
from pipeline.batches.run import Run
from pipeline.batches.view import BatchView
from pipeline.model.privacy.masking import MASK
from pipeline.report.templating import render
from pipeline.store.disk.files import now, write_text
from pipeline.store.lake.hidden_names import hiding, masked


def write_log(run: Run, log: list[str]) -> None:
    outcome = outcome_of(run.runtime.home, run.source, assess(run.runtime.home, run.source, run.batch))
    ending = [
        *(
            "{table}: {rows_in} in = {kept} kept + {quarantined} quarantined + {excluded} excluded".format(**t)
            for t in outcome["tables"]
        ),
        *(f"missing: {sentence}" for sentence in outcome["missing_parts"]),
        *(f"{r['rule']} on {r['table']}: {r['action']} {r['rows']}" for r in outcome["rules"] if r["rows"]),
        *map(in_words, run.publication.changes if run.publication else ()),
        " ".join([f"run {run.runtime.run_id} ended: {outcome['status']}.", *outcome["why"]]),
    ]
    name = f"{run.started_at[:19].replace(':', '')}-{run.runtime.run_id[:8]}.log"
    path = run.runtime.home.reports(run.source.name, run.batch.name) / "logs" / name
    hide = hiding(run.runtime.home, run.source.name, run.batch)
    write_text(path, hide("\n".join([*log, *(f"{now()}Z {line}" for line in ending)])))


def write_figures(view: BatchView, assessment: Assessment) -> None:
    folder, outcome = view.folder, outcome_of(view.home, view.source, assessment)
    write_text(
        folder / "ledger.json", json.dumps(masked(outcome, hiding(view.home, view.source.name, view.batch)), indent=2)
    )
    write_text(folder / "before_after.svg", render("before_after.svg", tables=outcome["tables"]))

    for derived in view.source.derived:
        if derived.as_json and (path := view.files.get(f"{derived.layer}.{derived.name}")):
            traits = view.traits.of(f"{derived.layer}.{derived.name}")
            figures = MASK if any(trait.identifying for trait in traits.values()) else _nested(path)
            write_text(folder / derived.as_json, json.dumps(figures, indent=2, default=str))
        elif derived.as_json:  # An earlier run's figures must not pass for this one's.
            (folder / derived.as_json).unlink(missing_ok=True)


def _nested(path: Path) -> dict[str, object]:
    figures: dict[str, object] = {}
    for dotted, value, *_ in (row.values() for row in pq.ParquetFile(path).read().to_pylist()):
        *parents, last = dotted.split(".")
        level = figures
        for parent in parents:
            level = cast(dict[str, object], level.setdefault(parent, {}))
        level[last] = value
    return figures
