"""What a reader does, and which one reads a file."""

import gzip
import io
import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, ClassVar
from zipfile import BadZipFile

import pyarrow as pa

from pipeline.engine.reading.chunks import Chunk, Header, Rows
from pipeline.engine.reading.limits import MAX_HELD_BYTES
from pipeline.errors import DeliveryError, Remedy
from pipeline.model.declaration.feeds import File
from pipeline.model.facts.files import Oddity

READERS: list[type["Reader"]] = []
NOT_READ = {
    rb"%PDF": "a PDF",
    rb"\x89PNG|\xff\xd8\xff|GIF8|II\*\0|MM\0\*": "an image",
    rb"SQLite format|.{4}Standard (Jet|ACE) DB|.{8}DUCK": "a database",
    rb"[\x03\x04\x30-\x32\x83\x8b\xf5].[\x01-\x0c][\x01-\x1f].{3}\0.{4}\0\0": "a dBase table (DBF)",
    rb"7z\xbc\xaf|Rar!|BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|.{257}ustar": "an archive other than a zip",
    rb"ARROW1|RD[XA]\d\n|X\n\0\0\0|Obj\x01": "an Arrow, R or Avro file",
    rb"{\\rtf": "a text document",
    rb"(\xef\xbb\xbf)?\s*<(?i:\?xml|!doctype|!--|html|table|head|meta|style|body|div|span|h\d|p>|[a-z]+ xmlns)"
    rb"|\xff\xfe(\s\0)*<\0[?!A-Za-z]|MIME-Version:": "XML or a web page",
    rb"(\xef\xbb\xbf)?\s*(\[\s*[\[{\]]|{\s*\n)": "one JSON document, and not JSON Lines",
    rb"MSH\|\^": "HL7 messages",
}


class Reader:
    """Reads one sheet of a file. Most formats have just the one, which has no name."""

    suffixes: ClassVar[tuple[str, ...]] = ()
    signature: ClassVar[bytes | None] = None
    """A file's first bytes match this pattern, which counts for more than its name."""
    is_fallback: ClassVar[bool] = False
    is_preferred: ClassVar[bool] = True
    """Of two files with a table's name, one in a preferred format is read, and the other is listed."""
    companions: ClassVar[tuple[str, ...]] = ()
    """The reader also reads the files beside its own that have these suffixes."""
    header_row: ClassVar[int | None] = None
    """In a format that names its columns, the header counts as this row."""
    is_workbook: ClassVar[bool] = False

    sheet: str | None = None
    is_visible = True
    encoding: str | None = None
    database_numbers: Sequence[str] | None = None
    """In a table that was fetched from a database, the columns with these headers are numbers there."""

    def __init_subclass__(cls) -> None:
        READERS.append(cls)

    def __init__(self, file: File, encoding: str | None) -> None:
        self.file = file

    @classmethod
    def sheets_of(cls, file: File, encoding: str | None) -> Sequence["Reader"]:
        return [cls(file, encoding)]

    def heads(self) -> dict[str, Rows]:
        """Returns the first rows, by each separator that could split them, or under "" if there is none."""
        raise NotImplementedError

    def chunks(self, header: Header) -> Iterator[Chunk]:
        raise NotImplementedError

    @property
    def left(self) -> int:
        """Counts the empty columns to the left of the table, which are left out."""
        return 0

    def marked_rows(self) -> dict[int, Oddity]:
        """Returns the numbers of the rows that are hidden or struck through."""
        return {}

    def placeholders(self, header: str) -> list[str]:
        """Returns the codes that the file itself labels as standing for no number, such as 998 for "don't know"."""
        return []

    def is_fixed_width(self) -> bool:
        return False

    def filled_rows(self) -> int:
        """Counts the filled rows of a sheet that is not read."""
        return 0

    def release(self) -> None:
        """Frees whatever it holds in memory."""


def open_sheets(file: File, encoding: str | None) -> Sequence[Reader]:
    if file.problem:
        raise DeliveryError(file.problem)
    with unreadable(file), streamed(file) as stream:
        return _reader_of(file, stream.read(512)).sheets_of(file, encoding)


def _reader_of(file: File, start: bytes) -> type[Reader]:
    for reader in READERS:
        if reader.signature and re.match(reader.signature, start, re.DOTALL):
            return reader
    for signature, what in NOT_READ.items():
        if re.match(signature, start, re.DOTALL):
            raise not_read(file, what)
    # Many systems write delimited text under the name .xls.
    named = (reader for reader in READERS if file.suffix in reader.suffixes and file.suffix != ".xls" and start)
    return next(named, None) or next(reader for reader in READERS if reader.is_fallback)


def not_read(file: File, what: str) -> DeliveryError:
    return DeliveryError(f"{file.name} is {what}, a format that is not read; save the table as CSV or .xlsx.")


@contextmanager
def streamed(file: File) -> Iterator[IO[bytes] | gzip.GzipFile]:
    with file.open() as stream:
        yield gzip.GzipFile(fileobj=stream) if file.suffix == ".gz" else stream


def seekable(file: File) -> Path | io.BytesIO:
    if not file.member and file.suffix != ".gz":
        return file.path
    with streamed(file) as stream:
        if (file.member and file.size > MAX_HELD_BYTES) or len(held := stream.read(MAX_HELD_BYTES)) == MAX_HELD_BYTES:
            raise DeliveryError(f"{file.name} unpacks to over {MAX_HELD_BYTES:,} bytes, the limit; unpack it first.")
    return io.BytesIO(held)


@contextmanager
def unreadable(file: File, *also: type[Exception]) -> Iterator[None]:
    """Turns a failure to read into a delivery's error. `also` are the errors that a format's own library raises."""
    faults = (OSError, EOFError, zlib.error, pa.ArrowException, BadZipFile, NotImplementedError, *also)
    try:
        yield
    except UnicodeError as error:
        raise DeliveryError(
            f"{file.name} is not {getattr(error, 'encoding', 'that')} text throughout", Remedy("encoding")
        ) from None
    except faults as error:
        reason = (str(getattr(error, "strerror", None) or error) or "it is cut short").splitlines()[0].rstrip(".")
        raise DeliveryError(f"{file.name} cannot be read ({reason}); ask for the file again.") from None
