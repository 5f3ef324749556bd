"""Who has been erased. The home keeps only keyed hashes of their ids, by which their rows are known again."""

import hmac
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import PurePosixPath
from unicodedata import normalize

from pipeline.errors import StepError
from pipeline.model.declaration.source import Source
from pipeline.model.privacy.plain_names import pairs_in
from pipeline.sqltext import BLANK
from pipeline.store.deciding.decisions import Decision, Mark, read_decisions
from pipeline.store.disk.home import Home
from pipeline.store.disk.keys import secret_in

Cells = Mapping[str, str | None]
RESTORE = "restore it from a backup, since without it erased people cannot be kept out"


def folded(text: str | None) -> str:
    """An id is the same in any letter case, and with blanks around it."""
    return normalize("NFC", text or "").strip(BLANK).lower()


def as_whole_number(text: str) -> str:
    """A spreadsheet writes the id 7 as 7.0, also in a column of codes."""
    return re.sub(r"^(\d+)\.0+$", r"\1", text)


def key_text(values: Sequence[str | None]) -> str:
    """What is hashed of a person's key."""
    return "\x1f".join(map(folded, values))


def text_of(cells: Cells) -> str:
    """What is hashed. Empty cells are left out, so that a new column changes nothing."""
    if len(cells) == 1:
        return folded(*cells.values())
    return "\x1f".join(f"{column}={text}" for column in sorted(cells) if (text := folded(cells[column])))


@dataclass(frozen=True)
class Erasures:
    home: Home
    decisions: Sequence[Decision]

    @property
    def ids(self) -> list[str]:
        return [decision.id for decision in self.decisions]

    def marks(self, does: str, scope: str | None = None) -> list[Mark]:
        return [m for d in self.decisions for m in d.marks if m.does == does and scope in (None, m.scope)]

    def hashes(self, does: str) -> set[str]:
        return {hashed for mark in self.marks(does) for hashed in mark.hashes}

    def has(self, key: Sequence[str]) -> bool:
        """Whether it was an erased person's key, the id in that key, or a distinctive id of theirs."""
        known = self.hashes("person") | self.hashes("part_of_a_key") | self.hashes("in_a_line")
        spellings = (key, list(map(as_whole_number, key)))
        return bool(known) and any(self.hashed(key_text(each)) in known for each in spellings)

    def hashed(self, text: str) -> str:
        return _hashed(self._key, text)

    @property
    def key_check(self) -> str:
        return self.hashed("")

    def renames(self, names: Collection[str]) -> dict[str, str]:
        """Returns a new name for each file or sheet that is named after an erased person."""
        marked = self.hashes("rename")

        def is_theirs(name: str) -> bool:
            ids = re.findall(r"[^\W_]+(?:-[^\W_]+)*", name.lower())
            return not marked.isdisjoint(map(self.hashed, (folded(name), *ids, *pairs_in(name))))

        new = {name: self._stand_in(name) for name in names if marked and is_theirs(name)}
        # A longer name that holds one of those stays whole.
        return {name: name for name in names if any(old in name for old in new)} | new

    def _stand_in(self, name: str) -> str:
        suffix, number = PurePosixPath(name).suffix, f"{int(self.hashed(name), 16):012}"
        return f"erased-{number[-12:-6]}-{number[-6:]}{suffix if suffix[1:].isalpha() and suffix.islower() else ''}"

    @cached_property
    def _key(self) -> bytes:
        path, checks = self.home.keys / "erased.secret", {d.key_check for d in self.decisions if d.key_check}
        if checks and not path.exists():
            raise StepError(f"{path} is missing; {RESTORE}.")
        if checks - {_hashed(key := secret_in(self.home, path, RESTORE), "")}:
            raise StepError(f"{path} is not the key with which people were erased; {RESTORE}.")
        return key


def erasures_upstream(home: Home, source: Source) -> list[Decision]:
    """Returns the erasures of the people whom this source refers to in other sources, who must stay out of it too."""
    found, lists = [], [people for people in source.people.lists if people.source != source.name]
    for other in source.others.values() if lists else ():
        for decision in (*read_decisions(home, other.name).erasures, *erasures_upstream(home, other)):
            marks = [
                replace(mark, scope="", people=people.name)
                for mark in decision.marks
                if mark.does == "person"
                for people in other.people.lists_meant(mark.people, mark.key)
                if people in lists
            ]
            found += [replace(decision, marks=marks)] if marks else []
    return found


def _hashed(key: bytes, text: str) -> str:
    return hmac.digest(key, text.encode(errors="replace"), "sha256")[:16].hex()
