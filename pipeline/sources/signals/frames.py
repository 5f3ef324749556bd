"""Between the DataFrames that units work on and the text of the raw layer."""

from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.engine.reading.chunks import as_text as cell_as_text


def as_text(column: pd.Series) -> pa.Array:
    return as_encoded_text(column).dictionary_decode()


def as_encoded_text(column: pd.Series) -> pa.DictionaryArray:
    """Trimmed, with null for what is empty, and whole numbers without `.0`.

    Values repeat, so each distinct one is formatted once.
    """
    try:
        array = pa.array(column, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # Its cells are of mixed types.
        array = pa.array([None if pd.isna(cell) is True else cell_as_text(cell) for cell in column], pa.string())
    if isinstance(array, pa.ChunkedArray):
        array = array.combine_chunks()
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    if pa.types.is_timestamp(array.type):
        array = pc.local_timestamp(array).cast(pa.date32())
    if pa.types.is_nested(array.type) or pa.types.is_null(array.type):
        array = pa.array([None if cell is None else str(cell) for cell in array.to_pylist()], pa.string())
    encoded = array.dictionary_encode()
    values = encoded.dictionary
    if pa.types.is_floating(values.type):
        with suppress(pa.ArrowInvalid):
            values = values.cast(pa.int64())
    text = pc.utf8_trim_whitespace(values.cast(pa.string()))
    text = pc.if_else(pc.equal(text, ""), None, text)
    if pc.count_distinct(text).as_py() == len(text):
        return pa.DictionaryArray.from_arrays(encoded.indices, text)
    merged = text.dictionary_encode()
    return pa.DictionaryArray.from_arrays(merged.indices.take(encoded.indices), merged.dictionary)


def by_name(column: pd.Series) -> dict[str, np.ndarray]:
    """The positions of each value. Blanks go under the empty name."""
    encoded = as_encoded_text(column)
    codes, names = encoded.indices.fill_null(-1).to_numpy(), [*encoded.dictionary.to_pylist(), ""]
    return {names[code]: rows for code, rows in pd.Series(codes).groupby(codes).indices.items()}


def with_numbers(frame: pd.DataFrame) -> pd.DataFrame:
    """A unit expects numbers where pandas would have read them. A code with a leading zero stays text."""
    for name in frame.columns.drop(["pid", "signal"]):
        column = frame[name]
        if pd.api.types.is_string_dtype(column) and not column.str.match(r"0\d").any():
            with suppress(ValueError):
                frame = frame.assign(**{name: pd.to_numeric(column)})
    return frame


def trace(before: pd.DataFrame, after: pd.DataFrame) -> np.ndarray:
    """Returns, for each row that a unit left, the position of the row that it came from, or -1.

    The index tells, unless the unit made a new one. Then rows are paired by patient and by the
    columns that came through unchanged, and what remains by patient alone.
    """
    if after.index.name == "index" and after.index.dtype.kind == "i":
        return np.where((after.index >= 0) & (after.index < len(before)), after.index, -1)
    sample = after.iloc[:: max(1, len(after) // 200)]
    unchanged = {
        new: old
        for new in after.columns.drop(["pid", "signal"], errors="ignore")
        for old in before.columns.drop(["pid", "signal"], errors="ignore")
        if before[old].dtype.kind == after[new].dtype.kind and sample[new].isin(before[old]).all()
    }
    origins = np.full(len(after), -1)
    for pairs in (unchanged, {}):
        free, open = np.setdiff1d(np.arange(len(before)), origins), np.flatnonzero(origins < 0)
        found = _keys(before.iloc[free], list(pairs.values())).get_indexer(_keys(after.iloc[open], list(pairs)))
        origins[open[found >= 0]] = free[found[found >= 0]]
    return origins


def _keys(frame: pd.DataFrame, columns: list[str]) -> pd.Index:
    """Returns a distinct key for each row, from its values and how often they have come before."""
    hashes = pd.util.hash_pandas_object(
        frame[columns].assign(pid=pd.to_numeric(frame["pid"], "coerce").astype(float)), index=False
    )
    return pd.Index(hashes.to_numpy() + hashes.groupby(hashes.to_numpy()).cumcount().to_numpy(np.uint64))
