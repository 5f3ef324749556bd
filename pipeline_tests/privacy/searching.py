"""Looks for texts in every byte of a folder, and inside Parquet files and zips."""

import re
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq


def texts_of(path):
    yield str(path.name).encode(errors="replace")
    yield (content := path.read_bytes())
    if content[:4] == b"PAR1":
        strings = [field.name for field in pq.read_schema(path) if pa.types.is_string(field.type)]
        # A dictionary can hold values that no row has any more.
        for column in pq.ParquetFile(path, read_dictionary=strings).read().columns:
            for cells in column.chunks:
                yield repr(getattr(cells, "dictionary", cells).to_pylist()).encode()
    elif zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            yield from (archive.read(member) for member in archive.namelist())


def files_with(pattern, *folders):
    """By the path of each file in which the regular expression is found, the text around it."""
    found, compiled = {}, re.compile(pattern.encode(), re.IGNORECASE)
    for folder in folders:
        for path in (path for path in folder.rglob("*") if path.is_file()):
            if hit := next(filter(None, map(compiled.search, texts_of(path))), None):
                found[str(path.relative_to(folder))] = hit.string[max(hit.start() - 80, 0) : hit.end() + 20]
    return found
