"""Signal definitions, and the `.signals` file that holds them."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import count

from pipeline.errors import DeclarationError, suggest
from pipeline.sources.signals.catalogue import CORE, MEASURES, REFERENCES, TYPES, Reference

MAX_CHANNELS = 20
WHOLE_RANGES = {"c": 2**7, "s": 2**15, "i": 2**31, "l": 2**63}
_TYPE = r"(?:u?[csil]|[fdD])"
_CHANNELS = re.compile(rf"(?:T\((?P<T>{_TYPE}(?:,{_TYPE})*)\))?,?(?:V\((?P<V>{_TYPE}(?:,{_TYPE})*)\))?")
_OLD_TYPES = {"0": "my_SVal", "1": "my_SDateVal"}


@dataclass(frozen=True)
class Signal:
    """The attributes after `id` are named as users' tests expect of `si`."""

    name: str
    id: int
    t_ch: tuple[str, ...]
    v_ch: tuple[str, ...]
    v_categ: str
    classes: tuple[str, ...]
    units: tuple[str, ...]

    @property
    def channels(self) -> dict[str, str]:
        """Returns each delivered column, with the column of the engine's table that holds it."""
        times = {f"time_{n}": f"time_{n}" for n in range(len(self.t_ch))}
        return times | {f"value_{n}": f"{self.kind(n)}_{n}" for n in range(len(self.v_ch))}

    def kind(self, channel: int) -> str:
        return "category" if self.v_categ[channel] == "1" else "date" if "date" in self.classes else "value"

    @property
    def table(self) -> str:
        return "demographics" if "demographic" in self.classes else "events"

    @property
    def layout(self) -> str:
        return ",".join(f"{k}({','.join(types)})" for k, types in (("T", self.t_ch), ("V", self.v_ch)) if types)

    @property
    def references(self) -> list[Reference]:
        """Returns the signal's usual values. It has none if it has been redefined in other units."""
        usual = BUILT_IN.get(self.name)
        same = usual and (usual.units, usual.v_categ) == (self.units, self.v_categ)
        return REFERENCES.get(self.name, []) if same else []


def parse_signals(text: str, file: str) -> dict[str, Signal]:
    """The built-in signals, extended or replaced by those in the text."""
    types, own = dict(TYPES), dict[str, Signal]()
    for number, line in enumerate(text.splitlines(), 1):
        kind, *fields = (field.strip() for field in line.split("\t"))
        try:
            if kind == "GENERIC_SIGNAL_TYPE" and len(fields) >= 2:
                types[fields[0]] = fields[1]
            elif kind == "SIGNAL" and len(fields) >= 3:
                signal = _signal([*fields, "", "", ""][:6], types)
                for other in own.values():
                    if other.id == signal.id or other.name.lower() == signal.name.lower():
                        raise DeclarationError(f"{signal.name} has the name or id of {other.name}.")
                own[signal.name] = signal
            elif line.strip() and not line.lstrip().startswith("#"):
                raise DeclarationError(
                    "write SIGNAL, name, id and type, or GENERIC_SIGNAL_TYPE, alias and channels, with tabs between."
                )
        except DeclarationError as error:
            raise DeclarationError(f"{file}, line {number}: {error}") from None
    return dict(_beside(own))


def signals_file(signals: Iterable[Signal]) -> str:
    ordered = sorted(signals, key=lambda signal: signal.id)
    known = {layout: alias for alias, layout in TYPES.items()}
    aliases = {s.layout: known.get(s.layout) or "my_" + re.sub(r"\W+", "_", s.layout).strip("_") for s in ordered}
    lines = [f"GENERIC_SIGNAL_TYPE\t{alias}\t{layout}" for layout, alias in aliases.items()]
    for s in ordered:
        fields = (s.name, s.id, f"16:{aliases[s.layout]}", ",".join(s.classes), s.v_categ, "|".join(s.units))
        lines.append("\t".join(map(str, ("SIGNAL", *fields))))
    return "\n".join(lines)


def _beside(own: Mapping[str, Signal]) -> Iterator[tuple[str, Signal]]:
    """A built-in signal gives way to the user's: by name altogether, and by id to a free one."""
    names, ids = {name.lower() for name in own}, {signal.id for signal in own.values()}
    free = (id for id in count(4000) if id not in ids)
    for name, signal in BUILT_IN.items():
        if name.lower() not in names:
            yield name, replace(signal, id=next(free)) if signal.id in ids else signal
    yield from own.items()


def _signal(fields: list[str], types: Mapping[str, str]) -> Signal:
    name, id, kind, tags, categorical, units = fields
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_#%+-]{0,99}", name):
        raise DeclarationError(f"the name {name!r} must start with a letter, and hold only letters, digits and _#%+-.")
    if not re.fullmatch(r"[0-9]{1,5}", id):
        raise DeclarationError(f"the id of {name} must be a whole number below 100,000.")
    alias = _OLD_TYPES.get(kind, kind.removeprefix("16:"))
    layout = _CHANNELS.fullmatch(types.get(alias, types.get(f"my_{alias}", alias)).replace(" ", ""))
    if not layout or not any(layout.groups()):
        raise DeclarationError(f"{name} has the unknown type {kind!r}; {suggest(alias, types)}")
    times, values = (tuple(found.split(",")) if found else () for found in layout.groups())
    if len(times) + len(values) > MAX_CHANNELS:
        raise DeclarationError(f"{name} has more than {MAX_CHANNELS} channels, which is the limit.")
    flags = categorical.replace(",", "").ljust(len(values), "0")
    if set(flags) - {"0", "1"} or "1" in flags[len(values) :]:
        raise DeclarationError(f"{name} needs a 0 or 1 for each of its {len(values)} value channels.")
    classes = tuple(filter(None, map(str.strip, tags.split(","))))
    return Signal(name, int(id), times, values, flags[: len(values)], classes, tuple(units.split("|") if units else ()))


_LINES = [*CORE, *((m.name, m.id, "my_SDateVal", m.tags, "0", m.units[0]) for m in MEASURES)]
BUILT_IN = {line[0]: _signal(list(map(str, line)), TYPES) for line in _LINES}
