"""Which values a DHIS2 import summary refuses, and why.

Up to 2.42 a conflict is about single values. From 2.43 one locked period or unassigned facility refuses the whole
request, with every index or with -1, and only its message says which was at fault.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from pydantic import BaseModel, Field

from pipeline.messages import counted, first_of, some
from pipeline.sinks.dhis2.values import Value

MOST_SAID = 20
_NAMED = ("orgUnit", "period", "dataElement", "categoryOptionCombo")
_HINTS = {"E8002": " Name one in the setting dhis2.data_set."}


class Conflict(BaseModel):
    object: str | None = None
    value: str | None = None
    error_code: str | None = Field(default=None, alias="errorCode")
    indexes: list[int] = []

    @property
    def stops_the_request(self) -> bool:
        return -1 in self.indexes or bool(re.fullmatch(r"E80\d\d", self.error_code or ""))

    @property
    def reason(self) -> str:
        words = re.sub(r"^Value #\S+ ", "", " ".join((self.value or "no reason").split())).rstrip(".")
        return f"{words[:300]}.{_HINTS.get(self.error_code or '', '')}"

    def hits(self, sent: Sequence[Value], unsent: Sequence[Value]) -> list[Value]:
        """What it names is at fault in the values that are still to be sent too."""
        if not self.stops_the_request:
            hit = [sent[at] for at in self.indexes if 0 <= at < len(sent)]
            return hit or [value for value in sent if self.object in value.values()]
        words = set(re.findall(r"\w+", self.value or ""))
        if named := [part for part in _NAMED if any(value.get(part) in words for value in sent)]:
            hit = [value for value in (*sent, *unsent) if all(value.get(part) in words for part in named)]
            if {id(value) for value in hit} & {id(value) for value in sent}:
                return hit
        one = re.match(r"Value #(\d+) ", self.value or "")
        return [sent[int(one[1])]] if one and int(one[1]) < len(sent) else list(sent)


class Summary(BaseModel):
    status: str = ""
    description: str | None = None
    import_count: dict[str, int] = Field(alias="importCount")
    conflicts: list[Conflict] = []

    @property
    def is_stopped(self) -> bool:
        return any(conflict.stops_the_request for conflict in self.conflicts)

    @property
    def says_what_was_taken(self) -> bool:
        return self.status != "ERROR" and all(conflict.indexes for conflict in self.conflicts)


@dataclass
class Refusals:
    facilities: Mapping[str, str]
    """By id."""
    _by_reason: dict[str, dict[int, Value]] = field(default_factory=lambda: defaultdict(dict))
    _refused: set[int] = field(default_factory=set)

    def note(self, summary: Summary, sent: Sequence[Value], unsent: Sequence[Value]) -> None:
        for conflict in summary.conflicts:
            hit = {id(value): value for value in conflict.hits(sent, unsent)}
            self._by_reason[conflict.reason] |= hit
            self._refused |= hit.keys()

    def left(self, values: Sequence[Value]) -> list[Value]:
        return [value for value in values if id(value) not in self._refused]

    def __len__(self) -> int:
        return len(self._refused)

    def in_words(self, noun: str = "value") -> list[str]:
        return first_of(list(self._sentences(noun)), MOST_SAID)

    def _sentences(self, noun: str) -> Iterator[str]:
        for reason, hit in self._by_reason.items():
            values = list(hit.values())
            if len(values) == 1 and noun == "value" and str(values[0]["period"]) not in reason:
                which = "{dataElement} of {orgUnit} in {period}".format_map(values[0])
            else:
                units, periods = (sorted({str(value[part]) for value in values}) for part in ("orgUnit", "period"))
                which = counted(len(values), noun) if values else f"some {noun}s"
                if units and (len(units) == 1 or units[0] in reason):
                    which += f" of {some([self.facilities.get(unit, unit) for unit in units])}"
                which += f" in {periods[0]}" if len(periods) == 1 and periods[0] not in reason else ""
            yield f"DHIS2 ignored {which}: {reason}"
