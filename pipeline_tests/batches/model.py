"""What readers should see after any deliveries and decisions, worked out from the docs with no SQL and no files."""

from dataclasses import dataclass, field, replace
from datetime import date


@dataclass(frozen=True)
class Row:
    id: str
    kg: int
    """Different in every row, so that no two rows are one record."""


@dataclass(frozen=True)
class Version:
    """One delivery of a batch, with the settings that it was run with. Every row's day is written 03/04/2026."""

    rows: tuple
    has_a_bad_note: bool
    date_order: str = ""
    most_kg: int = 0
    needs_accepting: bool = False
    arrived: int = 0

    @property
    def content(self):
        return self.rows, self.has_a_bad_note


@dataclass
class Batch:
    latest: Version
    published: Version | None = None
    displaced: Version | None = None
    pruned: bool = False


@dataclass
class Decision:
    kind: str
    batch: str
    content: tuple = ()
    row: Row | None = None
    values: dict = field(default_factory=dict)
    position: int = 0
    """For a release: the place of the last batch that was published by then."""
    since: int = 0
    withheld: frozenset = frozenset()
    stays: tuple | None = None
    reverses: int | None = None


@dataclass
class Model:
    mode: str
    date_order: str = "dmy"
    most_kg: int = 100
    batches: dict = field(default_factory=dict)
    order: list = field(default_factory=list)
    """In order of first publication."""
    decisions: list = field(default_factory=list)

    def in_force(self, kind):
        reversed_ones = set()
        for number, decision in reversed(list(enumerate(self.decisions))):
            if decision.kind == "reverse" and number not in reversed_ones:
                reversed_ones.add(decision.reverses)
        return {n: d for n, d in enumerate(self.decisions) if d.kind == kind and n not in reversed_ones}

    def is_undone(self, name):
        return any(undo.batch == name for undo in self.in_force("undo").values())

    def is_accepted(self, name, version):
        return any((d.batch, d.content) == (name, version.content) for d in self.in_force("accept").values())

    def live(self, name):
        version = self.batches[name].published
        usable = version and not self.is_undone(name) and not self.batches[name].pruned
        return version if usable and (not version.needs_accepting or self.is_accepted(name, version)) else None

    def shown(self):
        live = {name: self.live(name) for name in self.order if self.live(name)}
        return live if self.mode == "append" else dict(sorted(live.items(), key=lambda each: each[1].arrived)[-1:])

    def receive(self, name, version, time):
        """New content is newer than everything before it, unless it is put back, or mends an unpublished batch."""
        batch = self.batches.setdefault(name, Batch(replace(version, arrived=time)))
        same = (
            known.arrived for known in (batch.latest, batch.published) if known and known.content == version.content
        )
        batch.latest = replace(version, arrived=next(same, time if batch.published else batch.latest.arrived))

    def view(self, shown=None):
        """By batch and row number: id, day and kg. Of the rows that pass, each id goes to the first in line."""
        shown, line = self.shown() if shown is None else shown, []
        for name, version in shown.items():
            day = date(2026, 4, 3) if version.date_order == "dmy" else date(2026, 3, 4)
            for number, row in enumerate(version.rows, 2):
                cells, place, waived = {"id": row.id, "kg": row.kg}, (self._place(name), -1), False
                for turn, release in self._releases(name, version, row).items():
                    if release.values or cells["kg"] > version.most_kg:
                        place = (max(release.position, self._place(name)) if release.batch == name else place[0], turn)
                    cells, waived = (
                        cells | release.values,
                        (waived and "kg" not in release.values) or not release.values,
                    )
                if (waived or cells["kg"] <= version.most_kg) and not self._is_withheld(name, row, shown):
                    line.append((*place, number, name, (cells["id"], day, cells["kg"])))
        first = {}
        for *_, number, name, cells in sorted(line):
            first.setdefault(cells[0], ((name, number), cells))
        return dict(first.values())

    def run(self, name, *, by_a_person):
        batch = self.batches[name]
        is_history = self.mode == "append" and batch.published and batch.published.content == batch.latest.content
        date_order = batch.latest.date_order if is_history and not by_a_person else self.date_order
        batch.latest, batch.pruned = replace(batch.latest, date_order=date_order, most_kg=self.most_kg), False
        self.publish_if_free(name)

    def apply(self):
        """Appended batches stay read as they were."""
        for name, old in self.shown().items():
            batch, date_order = self.batches[name], old.date_order if self.mode == "append" else self.date_order
            batch.published = replace(old, date_order=date_order, most_kg=self.most_kg)
            batch.latest = batch.published if batch.latest == old else batch.latest

    def decide(self, decision):
        self.decisions.append(decision)
        for name, batch in self.batches.items():
            if batch.displaced and not self.is_accepted(name, batch.published):
                batch.published, batch.displaced = batch.displaced, None
        self.publish_if_free(decision.batch)

    def publish_if_free(self, name):
        batch, old = self.batches[name], self.live(name)
        same = batch.published and batch.published.content == batch.latest.content
        held = batch.latest.has_a_bad_note or (batch.published.needs_accepting if same else self._drops_most(name))
        if self.is_undone(name) or (held and not self.is_accepted(name, batch.latest)):
            return
        if not same or not held:
            batch.displaced = old if held else None
        batch.published = batch.latest = replace(batch.latest, needs_accepting=held)
        self.order += [name] * (name not in self.order)

    def state(self, name):
        batch = self.batches[name]
        is_published = self.live(name) and batch.published.content == batch.latest.content
        return (
            "pruned" if batch.pruned else "undone" if self.is_undone(name) else "published" if is_published else "held"
        )

    def _drops_most(self, name):
        if self.mode != "append" or not self.live(name):
            return False
        before, after = (
            {cells[0] for (batch, _), cells in view.items() if batch == name}
            for view in (self.view(), self.view(self.shown() | {name: self.batches[name].latest}))
        )
        return len(before - after) > len(before) / 2

    def _place(self, name):
        return self.order.index(name) if name in self.order else len(self.order)

    def _releases(self, name, version, row):
        """A release follows its record into later snapshots."""
        return {
            turn: release
            for turn, release in self.in_force("release").items()
            if release.row == row and (name == release.batch or version.arrived >= release.since)
        }

    def _is_withheld(self, name, row, shown):
        def still_stays(batch, copy, rows):
            return batch in shown and (copy in shown[batch].rows if batch == name else shown[batch].rows == rows)

        keeps = self.in_force("keep").values()
        return any((name, row) in keep.withheld and (not keep.stays or still_stays(*keep.stays)) for keep in keeps)
