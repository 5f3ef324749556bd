"""The settings with which a batch is judged: today's, or those that it was judged with before."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum

from pipeline.model.declaration.source import Source
from pipeline.model.settings.parts import SPELLING
from pipeline.model.settings.resolving import Settings, configure
from pipeline.store.disk.home import Home
from pipeline.store.lake.published import Edition, Provenance, Terms

READING = ("mode", *SPELLING)


class Keep(Enum):
    NOTHING = "Today's settings apply."
    READING = "The file means what it meant: how its dates and numbers are written."
    ALL = "Limits and code lists stay too, so that only a decision or another batch can change a row."


@dataclass(frozen=True)
class Basis:
    source: Source
    """The batch's variant of the declared source."""
    settings: Settings
    terms: Terms
    spelled_as_before: bool
    """Each column's stored spelling says how it is read, since the settings may now say otherwise."""
    outdated: list[str]
    """The settings in which it differs from today's."""


def what_stays(chain: Sequence[Edition]) -> Keep:
    """A sender may have changed how it writes dates, so batches that are shown together stay read as they were."""
    return Keep.NOTHING if len(chain) == 1 and chain[0].is_whole else Keep.READING


def terms_of(settings: Settings) -> Terms:
    names = {*SPELLING, "look_alikes", "look_alike_threshold", *settings.parameters}
    return settings.model_dump(include=names)


def basis_of(home: Home, declared: Source, batch: Provenance, keep: Keep) -> Basis:
    source, today = configure(declared, home.root, home.settings(), batch.overrides)
    if keep is Keep.NOTHING:
        return Basis(source, today.model_copy(update={"mode": batch.mode}), terms_of(today), False, [])
    kept: Terms = {"mode": batch.mode}
    for name, value in terms_of(today).items():
        before = batch.terms.get(name)
        if before is not None and (name in SPELLING or (keep is Keep.ALL and type(before) is type(value))):
            kept[name] = before
    settings = today.model_copy(update=kept)
    # Where no setting was given, or none is recorded, each column's stored spelling says how it was read.
    spelling = {name: batch.terms[name] for name in SPELLING if name in batch.terms}
    terms = {name: value for name, value in terms_of(settings).items() if name not in SPELLING} | spelling
    as_before = "date_order" not in spelling or any(spelling.get(name) != getattr(settings, name) for name in SPELLING)
    if any(table.updates for table in source.tables):  # Its mode may be the declaration's doing, and no setting's.
        del kept["mode"]
    outdated = [name for name, value in (kept | spelling).items() if value != getattr(today, name)]
    return Basis(source, settings, terms, as_before, outdated)
