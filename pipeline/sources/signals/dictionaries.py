"""A categorical signal's dictionary: the names of its codes, and which code is part of which."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from pipeline.errors import DeclarationError
from pipeline.sources.signals.catalogue import GENDERS
from pipeline.sources.signals.code_folder import read_text

ATC_LEVELS = (7, 5, 4, 3, 1)
LARGEST_NUMBER = 2**31 - 1


class Dictionary:
    def __init__(self, signal: str) -> None:
        self.signal = signal
        self.numbers: dict[str, int] = {}
        self.sets: dict[tuple[str, str], None] = {}
        self._taken: set[int] = set()
        self._next = 1
        for number, names in GENDERS.items() if signal == "GENDER" else ():
            self.define([names[0], str(number), *names[1:]], number)

    def define(self, names: Sequence[str], wanted: int | None = None) -> None:
        """The names are synonyms. One that is taken, such as a description that two codes share, keeps its meaning."""
        number = self.numbers.get(names[0]) or self._free(wanted)
        for name in names:
            self.numbers.setdefault(name, number)

    def read(self, path: Path) -> None:
        """Takes what a dictionary file says about this signal."""
        names: dict[int, list[str]] = {}
        applies = False
        for at, line in enumerate(read_text(path).splitlines(), 1):
            kind, *fields = (field.strip() for field in line.rstrip().split("\t"))
            if kind == "SECTION" and fields:
                applies = self.signal in map(str.strip, fields[0].split(","))
            elif kind == "DEF" and len(fields) >= 2 and re.fullmatch(r"[0-9]{1,10}", fields[0]):
                names.setdefault(int(fields[0]), []).extend(fields[1:2] * applies)
            elif kind == "SET" and len(fields) >= 2:
                self.sets |= {(fields[0], fields[1]): None} if applies else {}
            elif kind and not kind.startswith("#"):
                raise DeclarationError(
                    f"{path}, line {at}: write SECTION, DEF or SET and its fields, with tabs between."
                )
        for number, synonyms in names.items():
            if synonyms:
                self.define(synonyms, number)

    def complete(self, codes: Iterable[str]) -> list[str]:
        """Defines the codes, their parents and the members of sets. Returns the codes that no dictionary had."""
        undefined = sorted(set(codes) - self.numbers.keys())
        for code in [*self.numbers, *undefined, *(name for pair in self.sets for name in pair)]:
            self.define([code])
            for parent in _ancestors(code):
                self.define([parent])
                if self.numbers[parent] != self.numbers[code]:
                    self.sets[parent, code] = None
                code = parent
        return undefined

    def definitions_file(self) -> str:
        ordered = sorted(self.numbers.items(), key=lambda entry: entry[1])
        return "\n".join([f"SECTION\t{self.signal}", *(f"DEF\t{number}\t{name}" for name, number in ordered)])

    def sets_file(self) -> str:
        return "\n".join([f"SECTION\t{self.signal}", *(f"SET\t{parent}\t{child}" for parent, child in self.sets)])

    def _free(self, wanted: int | None) -> int:
        if not wanted or wanted in self._taken or wanted > LARGEST_NUMBER:
            while self._next in self._taken:
                self._next += 1
            wanted = self._next
        self._taken.add(wanted)
        return wanted


def _ancestors(name: str) -> Iterator[str]:
    """Yields a code's ancestors.

    These systems spell a parent as the start of the code, so no licensed list is needed.
    """
    system, _, code = name.partition(":")
    if not re.fullmatch(r"[A-Za-z0-9.]{1,10}", code):
        return
    if system == "ATC":
        yield from (f"{system}:{code[:length]}" for length in ATC_LEVELS if length < len(code))
    elif system in ("ICD10_CODE", "ICD9_CODE"):
        shortest = code.index(".") if "." in code else 4 if system == "ICD9_CODE" and code[0] == "E" else 3
        starts = (code[:length] for length in range(len(code) - 1, max(shortest, 1) - 1, -1))
        yield from (f"{system}:{start}" for start in starts if not start.endswith("."))
