"""Gives each patient the positive 32-bit number that the repository needs, and never changes it."""

from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from pipeline.errors import DeliveryError
from pipeline.sources.signals.frames import as_text
from pipeline.store.deciding.decisions import read_decisions
from pipeline.store.deciding.erasures import Erasures, folded
from pipeline.store.disk.files import replacing
from pipeline.store.disk.home import Home
from pipeline.store.disk.locks import locked

LARGEST = 2**31 - 1
ERASED = "(erased)"
_SCHEMA = pa.schema({"source_id": pa.string(), "pid": pa.int64()})


class PatientIds:
    """Stored as numbered files, each with the patients that one chunk brought."""

    def __init__(self, home: Home) -> None:
        self.home = home
        self._folder = home.lake / "signals" / "patient_ids"
        self._files: list[Path] = []
        self.table = self.known = _SCHEMA.empty_table()
        """With the numbers of the erased, and without."""
        self.renumbered = False
        self._catch_up()

    def register(self, ids: pd.Series) -> None:
        with locked(self.home, "patient_ids"):
            self._catch_up()
            new = pc.unique(as_text(ids)).drop_null()
            new = new.filter(pc.invert(pc.is_in(new, self.table["source_id"])))
            new = new.filter(pc.invert(self._are_erased(new)))
            if not len(new):
                return
            own = own_numbers(new.to_pandas())
            if self.renumbered or own.null_count:
                first = (pc.max(self.table["pid"]).as_py() or 0) + 1
                if first + len(new) > LARGEST:
                    raise DeliveryError("No patient number is left; deliver the ids that are not numbers first.")
                own = pa.array(np.arange(first, first + len(new)))
            with replacing(self._folder / f"{len(self._files):07}.parquet") as draft:
                pq.write_table(pa.table([new, own], schema=_SCHEMA), draft)
            self._catch_up()

    def numbers(self, ids: pd.Series, whose: str) -> pa.Array:
        """Null where an id is blank or unknown."""
        if self.renumbered:
            return self.known["pid"].take(pc.index_in(as_text(ids), self.known["source_id"])).combine_chunks()
        own = own_numbers(ids)
        if not len(self.table) and own.null_count and own.null_count > as_text(ids).null_count:
            raise DeliveryError(
                f"The patient ids of {whose} are not positive 32-bit integers, and only demographic signals "
                "can number them; load GENDER and BDATE first."
            )
        return own

    def forget_the_erased(self) -> None:
        """A number that was given out stays taken. One that was the patient's own id goes."""
        with locked(self.home, "patient_ids"):
            self._catch_up()
            for path in self._files:
                part = pq.ParquetFile(path).read()
                if pc.any(erased := self._are_erased(part["source_id"].combine_chunks())).as_py():
                    is_own = pc.and_(erased, pc.equal(part["source_id"], part["pid"].cast(pa.string())))
                    rest = pa.table([pc.if_else(erased, ERASED, part["source_id"]), part["pid"]], schema=_SCHEMA)
                    with replacing(path) as draft:
                        pq.write_table(rest.filter(pc.invert(is_own)), draft)

    @cached_property
    def _erasures(self) -> Erasures:
        return Erasures(self.home, read_decisions(self.home, "signals").erasures)

    def _are_erased(self, ids: pa.Array) -> pa.Array:
        erasures = self._erasures
        marks = [mark for mark in erasures.marks("erase") if mark.columns == ["source_id"]]
        hashes = {h for mark in (*marks, *(() if self.renumbered else erasures.marks("person"))) for h in mark.hashes}
        if not hashes:
            return pa.repeat(False, len(ids))
        return pa.array((erasures.hashed(folded(each)) in hashes for each in ids.to_pylist()), pa.bool_())

    def _catch_up(self) -> None:
        for path in sorted(self._folder.glob("[0-9]*.parquet"))[len(self._files) :]:
            part = pq.ParquetFile(path).read()
            self.renumbered |= not pc.all(
                pc.equal(part["source_id"], part["pid"].cast(pa.string())), min_count=0
            ).as_py()
            self.table = pa.concat_tables([self.table, part])
            self.known = pa.concat_tables([self.known, part.filter(pc.field("source_id") != ERASED)])
            self._files.append(path)


def own_numbers(ids: pd.Series) -> pa.Array:
    """Null where an id cannot be a number in the repository as it is."""
    if ids.dtype.kind == "i" and not ids.hasnans and ids.between(1, LARGEST).all():
        return pa.array(ids.to_numpy(np.int64))
    text = as_text(ids)
    numbers = pc.if_else(pc.match_substring_regex(text, r"^[1-9]\d{0,9}$"), text, None).cast(pa.int64())
    return pc.if_else(pc.less_equal(numbers, LARGEST), numbers, None)
