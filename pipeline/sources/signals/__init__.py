"""Patient signals for a MedRepository, from ehr's Silver or from long-format files."""

from collections.abc import Mapping
from pathlib import Path

from duckdb import DuckDBPyConnection

from pipeline.model.declaration.feeds import Arrival, Delivery
from pipeline.model.declaration.source import Follows, Headline, Sample, Source
from pipeline.sources.signals.code_folder import CodeFolder
from pipeline.sources.signals.sample import write_long_files
from pipeline.sources.signals.tables import TABLES, final_table, signal_table
from pipeline.store.disk.home import Home
from pipeline.store.disk.records import read_record

EHR_TABLES = [f"silver.{t}" for t in ("patients", "observations", "conditions", "medications", "procedures")]
_ROWS_PER_SIGNAL = """
    SELECT signal, count(*) AS rows, count(DISTINCT pid) AS patients
    FROM (SELECT signal, pid FROM checked.demographics UNION ALL SELECT signal, pid FROM checked.events)
    GROUP BY ALL ORDER BY rows DESC, signal
"""

_OF_QUARANTINED_PATIENTS = """
    SELECT format(
        'In signals, {:,} events are quarantined as unknown_patient because ehr quarantined their {} patients.',
        count(*), count(DISTINCT value)
    )
    FROM audit.findings WHERE source = 'signals' AND rule = 'unknown_patient' AND is_reason AND value IN (
        SELECT record_key FROM audit.findings WHERE source = 'ehr' AND table_name = 'patients' AND is_reason
    ) HAVING count(*) > 0
"""


def loads_folder(home: Home) -> Path:
    """Returns the folder that exists only in a home which is the work folder of a load.py."""
    return home.lake / "signals" / "loads"


def source_for(home: Home) -> Source:
    pointer = loads_folder(home) / "code_folder.json"
    return declare(
        CodeFolder(Path(read_record(pointer, str)) if pointer.exists() else home.root / "signals", home.root)
    )


def declare(code: CodeFolder, *, tested: bool = True) -> Source:
    # These need pandas, which merely listing the sources should not import.
    def intake(arrival: Arrival) -> Delivery:
        from pipeline.sources.signals.intake import take_in

        return take_in(code, source, arrival)

    def export(db: DuckDBPyConnection, tables: Mapping[str, str], folder: Path) -> tuple[dict[str, int], list[str]]:
        from pipeline.sources.signals.repository import export_repository

        return export_repository(code, db, tables, folder)

    def forget(home: Path) -> None:
        from pipeline.sources.signals.patient_ids import PatientIds

        PatientIds(Home(home)).forget_the_erased()

    source = Source(
        "signals",
        about="Patient signals for a MedRepository, from ehr's Silver or from long-format files.",
        kept_layer="checked",
        tables=[signal_table(code, name, tested=tested) for name in TABLES],
        derived=[final_table(signal) for signal in code.signals.values()],
        headlines=[Headline("Signals", _ROWS_PER_SIGNAL, bars=True)],
        hold_above=0.5,
        intake=intake,
        follows=Follows("ehr", EHR_TABLES, ids=["source_id", "pid"]),
        forget=forget,
        exporters={"medrepository": export},
        sample=Sample(write_long_files, size=200, unit="patients", remark=_OF_QUARANTINED_PATIENTS),
    )
    return source
