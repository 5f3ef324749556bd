"""What a raw table's columns hold, so that judging can skip the tests that none of their values needs."""

from collections.abc import Callable, Sequence

import pyarrow as pa

from pipeline.engine.parquet_files import encoded
from pipeline.engine.reading.chunks import Bytes, undisguised
from pipeline.model.facts.files import FileFacts

_TESTS: dict[str, Callable[[Bytes], bool]] = {
    "filled": lambda text: True,
    "padded": Bytes.may_be_padded,
    "decomposed": Bytes.may_be_decomposed,
    "errors": Bytes.may_hold_errors,
    "garbled": Bytes.may_be_garbled,
    "dated": Bytes.may_hold_dates,
    "null": Bytes.may_hold_null,
}


class Traits:
    def __init__(self) -> None:
        self._having: dict[str, set[str]] = {trait: set() for trait in _TESTS}
        self._row_bytes = 1

    @property
    def filled(self) -> set[str]:
        return self._having["filled"]

    def watch(self, rows: pa.Table, columns: Sequence[str]) -> pa.Table:
        """Returns the rows as they are to be written."""
        self._row_bytes = max(self._row_bytes, rows.nbytes // max(len(rows), 1))
        rows = encoded(rows)
        for name in columns:
            if any(Bytes(cells.dictionary).may_be_disguised() for cells in rows[name].chunks):
                plain = undisguised(rows[name].cast(pa.string())).dictionary_encode()
                rows = rows.set_column(rows.column_names.index(name), name, plain)
            for cells in (cells for cells in rows[name].chunks if cells.null_count < len(cells)):
                text = Bytes(cells.dictionary)
                for trait, test in _TESTS.items():
                    if name not in self._having[trait] and test(text):
                        self._having[trait].add(name)
        return rows

    def added_to(self, facts: FileFacts) -> FileFacts:
        return facts | {
            "row_bytes": self._row_bytes,
            "padded_columns": sorted(self._having["padded"]),
            "decomposed_columns": sorted(self._having["decomposed"]),
            "error_columns": sorted(self._having["errors"]),
            "garbled_columns": sorted(self._having["garbled"]),
            "dated_columns": sorted(self._having["dated"]),
            "null_columns": sorted(self._having["null"]),
        }
