"""FinalSignals: one sorted text file per signal and chunk, with the count of each category beside it."""

import shutil
from collections import Counter
from collections.abc import Collection
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
from duckdb import DuckDBPyConnection

from pipeline.sources.signals.definitions import Signal
from pipeline.sources.signals.table_tests import as_loaded
from pipeline.sources.signals.tables import final_rows
from pipeline.sqltext import literal
from pipeline.store.disk.files import TEMPORARY, replacing

_AS_TEXT = "(FORMAT csv, DELIMITER '\t', HEADER false, QUOTE '', ESCAPE '')"


class FinalFiles:
    def __init__(self, workdir: Path) -> None:
        self.folder = workdir / "FinalSignals"
        self._counts = workdir / "signal_categories"

    def write(self, db: DuckDBPyConnection, signal: Signal, kept: str, chunk: int) -> int:
        """Returns the number of rows. A signal without any has no file."""
        held = ", ".join(f"{delivered} AS {held}" for delivered, held in signal.channels.items())
        channels = ", ".join(as_loaded(signal, column) for column in signal.channels.values())
        rows = f"(SELECT pid, {held} FROM ({final_rows(signal, kept)}))"
        with replacing(self.folder / f"{signal.name}.{chunk}") as draft:
            query = f"SELECT pid, {literal(signal.name)}, {channels} FROM {rows}"
            ((written,),) = db.execute(f"COPY ({query}) TO {literal(draft)} {_AS_TEXT}").fetchall()
        if categories := [column for column in signal.channels.values() if column.startswith("category")]:
            with replacing(self._counts / f"{signal.name}.{chunk}") as draft:
                query = f"SELECT unnest([{', '.join(categories)}]) AS code FROM {rows}"
                counted = f"SELECT code, count(*) FROM ({query}) GROUP BY code ORDER BY code"
                db.execute(f"COPY ({counted}) TO {literal(draft)} {_AS_TEXT}")
        if not written:
            self.remove(signal.name, chunk)
        return int(written)

    def write_ids(self, ids: pa.Table) -> None:
        with replacing(self.folder / "ID2NR") as draft, draft.open("w", encoding="utf-8") as file:
            for batch in ids.to_batches(100_000):
                pairs = zip(*(column.to_pylist() for column in batch.columns), strict=True)
                file.writelines(f"{' '.join(id.split())}\t{number}\n" for id, number in pairs)

    def remove(self, signal: str, chunk: int) -> None:
        for folder in (self.folder, self._counts):
            (folder / f"{signal}.{chunk}").unlink(missing_ok=True)

    def keep_only(self, wanted: Collection[tuple[str, int]]) -> None:
        """Removes the files of any other signal and chunk, and the drafts that a kill left."""
        for signal, chunks in self.present().items():
            for chunk in (chunk for chunk in chunks if (signal, chunk) not in wanted):
                self.remove(signal, chunk)
        for draft in self.folder.parent.glob(f"*/{TEMPORARY}*"):
            shutil.rmtree(draft) if draft.is_dir() else draft.unlink()

    def present(self) -> dict[str, list[int]]:
        """Returns the numbers of each signal's chunks."""
        found: dict[str, list[int]] = {}
        for path in self.folder.glob("[A-Za-z]*.*"):
            if path.suffix[1:].isdecimal():
                found.setdefault(path.stem, []).append(int(path.suffix[1:]))
        return {signal: sorted(chunks) for signal, chunks in sorted(found.items())}

    def categories(self, signal: str) -> Counter[str]:
        counts: Counter[str] = Counter()
        for chunk in self.present().get(signal, ()):
            for line in (self._counts / f"{signal}.{chunk}").read_text("utf-8").splitlines():
                code, _, count = line.partition("\t")
                counts[code] += int(count)
        return counts

    def patients(self, signal: str) -> set[int]:
        options = pyarrow.csv.ReadOptions(autogenerate_column_names=True), pyarrow.csv.ParseOptions(delimiter="\t")
        paths = (self.folder / f"{signal}.{chunk}" for chunk in self.present().get(signal, ()))
        return {pid for path in paths for pid in pyarrow.csv.read_csv(path, *options)["f0"].to_pylist()}
