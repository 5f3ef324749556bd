"""Erases one person for good.

The mechanism is one decision, by which the raw layer leaves their rows blank. Every table is made anew from that, and
`places` clears what is not made from it. A journal holds the plan until all is done, so that a kill loses nothing.
"""

import getpass
import resource
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from uuid import uuid4

from pipeline.after_publish import update_readers
from pipeline.batches.history.outdated import outdated
from pipeline.batches.history.rebuilding import Rebuilt, rebuilt
from pipeline.batches.history.signatures import keep_up_to_date
from pipeline.batches.history.timeline import Timeline
from pipeline.batches.publishing.changes import Change
from pipeline.batches.publishing.gate import examine
from pipeline.batches.publishing.proposals import Proposal, carry_out, trial
from pipeline.batches.publishing.publication import Publication
from pipeline.engine.steps.build import Runtime
from pipeline.erasure import places
from pipeline.erasure.choosing import chosen, refuse_doubts
from pipeline.erasure.plan import Plan, RowsOf, Share
from pipeline.erasure.proof import prove_that_others_stay, prove_that_they_go
from pipeline.errors import HealthpipeError, UsageError
from pipeline.model.declaration.source import Source
from pipeline.model.facts.places import number_of
from pipeline.model.facts.progress import Say
from pipeline.model.privacy.masking import MASK
from pipeline.model.privacy.rewording import replacing_words, reworded
from pipeline.people.person import Person, Record
from pipeline.people.stored_rows import Lake, StoredRows, open_lake
from pipeline.sources import find_source
from pipeline.store.deciding.decisions import Decision, Decisions, new_id, read_decisions, record_decisions
from pipeline.store.disk.files import TEMPORARY, now, write_json
from pipeline.store.disk.home import Home
from pipeline.store.disk.locks import is_locked, locked
from pipeline.store.disk.records import read_record
from pipeline.store.lake.batches import list_batches, require_batch, save_batch
from pipeline.store.lake.graph import Graph

__all__ = ["Preview", "Receipt", "erase", "finish_erasing", "look_for"]

ALWAYS_OUT_OF_REACH = "Backups of the home or of a sink, and whatever was downloaded, sent on or copied from a query."


@dataclass
class Receipt:
    """The record of an erasure, which says nothing of who the person was."""

    source: str
    rows: list[RowsOf]
    cells: int
    """Of other people's rows, which named the person and are emptied."""
    notes: list[str]
    look_alikes: list[str] = field(default_factory=list)
    """The ids of the records that may be the same person, and are not erased."""
    erasure: str = ""
    who: str = ""
    when: str = ""
    why: str = ""
    changes: list[Change] = field(default_factory=list)
    """For readers, besides the person's delivered rows leaving."""
    out_of_reach: list[str] = field(default_factory=list)
    dry_run: bool = False


@dataclass
class _Journal:
    receipt: Receipt
    shares: list[Share]
    batches: dict[str, str]
    """Those that are named after the person, each as the receipt gives it."""


@dataclass
class Preview:
    """What would be erased, for whoever must recognise the person."""

    receipt: Receipt
    records: list[Record]
    look_alikes: list[Record]


def look_for(home: Home, source_name: str, *ids: str) -> Preview:
    with _plans(home, source_name, ids) as plans:
        # An erasure judges by today's rules, so an edited one may move other people's rows.
        for plan in (plan for plan in plans if outdated(home, plan.source).declared):
            with trial(home) as runtime:
                _proved(runtime, plan.source, plan.share(Decision("erase", source_name, "", "")))
        records = [record for person in plans[0].found for record in person.records()]
        return Preview(replace(_receipt(plans), dry_run=True), records, _look_alikes(plans))


def erase(
    home: Home, source_name: str, id: str | Sequence[str], who: str, why: str, say: Say = lambda message: None
) -> Receipt:
    """Any ids after the first name records that look like the person, and are theirs too."""
    if not why.strip():
        raise UsageError("Say why the person is erased; the receipt keeps it.")
    ids, runtime = [id] if isinstance(id, str) else id, Runtime(home, str(uuid4()), say=say)
    with locked(home, "erasure", waiting=lambda: say("waiting for another erasure")):
        _finish(runtime)
        with _holding(home, _affected(home, _with_their_lists(find_source(home, source_name))), say):
            say("find the person")
            with _plans(home, source_name, ids) as plans:
                for text in (each.strip() for each in ids if len(each.strip()) > 3):
                    why = why.replace(text, MASK)
                for plan in plans:
                    why = plan.without_the_person(why)
                decision = Decision("erase", source_name, "", who.strip() or getpass.getuser(), why)
                shares = [plan.share(replace(decision, id=new_id())) for plan in plans]
                receipt = replace(_receipt(plans), erasure=shares[0].decision.id, who=decision.who, why=why)
                batches = {name: shown for plan in plans for name, shown in plan.batches_named_after_them().items()}
            values = sorted({value for share in shares for value in share.values})
            # The other sources' tables may have been made from anything of the first's.
            shares = [replace(share, words=shares[0].words | share.words, values=values) for share in shares]
            in_place = replace(runtime, foreseen={})  # This trial stores its steps in the home, for the commit to use.
            proved = [_proved(in_place, plan.source, share) for plan, share in zip(plans, shares, strict=True)]
            write_json(home.journal, journal := _Journal(receipt, shares, batches))
            receipt = _erase_all(runtime, journal, proved[0])
    update_readers(runtime, plans[0].source)  # A source that follows this one is made from its new tables.
    return receipt


def finish_erasing(home: Home, say: Say = lambda message: None) -> Receipt | None:
    """Finishes an erasure that was killed. One that is under way is left to itself."""
    if not home.journal.exists() or is_locked(home, "erasure"):
        return None
    with locked(home, "erasure"):
        return _finish(Runtime(home, str(uuid4()), say=say))


def _finish(runtime: Runtime) -> Receipt | None:
    home = runtime.home
    if not home.journal.exists():
        return None
    journal = read_record(home.journal, _Journal)
    with _holding(home, [find_source(home, share.decision.source) for share in journal.shares], runtime.say):
        return _erase_all(runtime, journal)


def _with_their_lists(source: Source) -> list[str]:
    """The sources that list the people whose rows this one has, and then itself."""
    return list(dict.fromkeys([*(p.source for p in source.people.lists if p.source != source.name), source.name]))


def _affected(home: Home, names: Sequence[str]) -> list[Source]:
    """Returns these sources, and those of which any batch has read them, published or not."""
    graph = Graph(home, list_batches)
    if error := next(iter(graph.damage), None):
        raise UsageError(f"Nobody was erased, since {error.what}", error.remedy)
    return [find_source(home, name) for name in graph.with_readers(names)]


@contextmanager
def _plans(home: Home, source_name: str, ids: Sequence[str]) -> Iterator[list[Plan]]:
    """Plans for the source that lists the person, and then for each that could hold something of theirs."""
    with open_lake(home, source := find_source(home, source_name)) as lake:
        found = chosen(lake, source, ids)
        people, keys = found[0].people, {key for person in found for key in person.keys}
        if keys and people.source != source_name:
            source = find_source(home, people.source)
            verdicts = read_decisions(home, source.name).in_force
            found = [Person(stored, people, verdicts).join(keys) for stored in lake.variants(source)]
        plans = list[Plan]()
        for each in _affected(home, [source.name]):
            _refuse_unapplied_derived_tables(home, each)
            plans.append(Plan(lake, each, _found_downstream(lake, each, plans) if plans else found))
        yield plans


def _refuse_unapplied_derived_tables(home: Home, source: Source) -> None:
    """An erasure makes derived tables by today's declaration, and nothing can prove which of their rows may change."""
    if outdated(home, source).has_other_derived_tables:
        raise UsageError(
            f"Nobody was erased. The derived tables of {source.name} are declared in another way than they were "
            f"published, and erasing would publish that. Run `healthpipe apply {source.name}` first, or put it back."
        )


def _found_downstream(lake: Lake, source: Source, upstream: Sequence[Plan]) -> list[Person]:
    """The person in a source that refers to their list, or that is made from the source that has it."""
    keys = {key for person in upstream[0].found for key in person.keys}
    listed_in, found = {person.people for person in upstream[0].found}, []
    for stored in lake.variants(source):
        if people := next((each for each in stored.people.lists if each in listed_in), None):
            refuse_doubts(stored.source)
            found.append(Person(stored, people).join(keys))
        for plan in (plan for plan in upstream if source.follows and source.follows.source == plan.source.name):
            found.append(_known_upstream_as(stored, plan.ids))
    return found


def _known_upstream_as(stored: StoredRows, ids: Collection[str]) -> Person:
    columns = stored.source.follows.ids if stored.source.follows else ()
    keys = [(id,) for id in ids]
    rows = (row for table in stored.source.tables for column in columns for row in stored.having(table, [column], keys))
    theirs = [row for row in rows if next(filter(None, row.values(columns))) in ids]
    return Person(stored, stored.people.lists[0]).join((key for row in theirs for _, key in stored.whose(row)), theirs)


def _look_alikes(plans: Sequence[Plan]) -> list[Record]:
    return [record for person in plans[0].found for record in person.look_alikes()]


def _receipt(plans: Sequence[Plan]) -> Receipt:
    notes = list(dict.fromkeys(note for plan in plans for note in plan.notes()))
    rows, cells = [count for plan in plans for count in plan.counts()], sum(plan.cells() for plan in plans)
    return Receipt(plans[0].source.name, rows, cells, notes, [record.id for record in _look_alikes(plans)])


@contextmanager
def _holding(home: Home, sources: Sequence[Source], say: Say) -> Iterator[None]:
    """Every lock that a run or a decision of theirs could take, in the order in which those do."""
    with suppress(ValueError, OSError):  # Each lock is an open file.
        resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with ExitStack() as locks:
        for source in (source.name for source in sources):
            locks.enter_context(locked(home, "naming", source))
            batches = dict.fromkeys(("batch", source, batch.name) for batch in list_batches(home, source))
            for name in (*batches, ("source", source)):
                locks.enter_context(locked(home, *name, waiting=lambda: say("waiting for another run")))
        yield


@dataclass
class _Erasure(Proposal):
    """Carries out one source's share: every table that it has stored is made anew, without the person."""

    share: Share
    proved: "_Erasure | None" = None
    """The same in the trial before it. Its tables serve again."""
    before: Timeline = field(init=False)
    made: Rebuilt = field(init=False)
    publication: Publication = field(init=False)

    def offer(self, timeline: Timeline) -> Publication:
        share, self.decisions = self.share, [self.share.decision]
        if self.proved:
            self.before, self.made = self.proved.before, self.proved.made
            proved = self.proved.publication
            return replace(proved, timeline=replace(proved.timeline, runtime=timeline.runtime))
        new = {each.entry: each for each in (*share.decisions, share.decision)}
        history = ({each.entry: each for each in timeline.decisions.history} | new).values()
        self.before, self.made = timeline, rebuilt(replace(timeline, decisions=Decisions(history)))
        prove_that_they_go(self.made, share)
        self.publication = examine(self.made.timeline)
        return self.publication

    def record(self, publication: Publication) -> None:
        runtime = publication.timeline.runtime
        for record in self.made.records:
            keep_up_to_date(record, record, self.before, self.made.timeline)
            stored = require_batch(runtime.home, record.source, record.name)
            save_batch(runtime.home, replace(record, changes=stored.changes, restated_by=runtime.run_id))


def _proved(runtime: Runtime, source: Source, share: Share) -> _Erasure:
    try:
        prove_that_others_stay(carry_out(runtime, source, erasure := _Erasure(share)), share)
    except HealthpipeError as error:
        raise UsageError(f"Nobody was erased. {error.what}", error.remedy) from None
    return erasure


def _erase_all(runtime: Runtime, journal: _Journal, first: _Erasure | None = None) -> Receipt:
    home, receipt = runtime.home, replace(journal.receipt, changes=[], out_of_reach=[])
    for share in journal.shares:  # At once, so that no run lets the person in again, whatever happens next.
        if all(each.id != share.decision.id for each in read_decisions(home, share.decision.source).history):
            record_decisions(home, share.decision.source, [share.decision])
    for share in journal.shares:
        source = find_source(home, share.decision.source)
        erasure = _Erasure(share, first if share is journal.shares[0] else None)
        changes = carry_out(runtime, source, erasure, has_the_lock=True).changes
        receipt.changes += (change for change in changes if not _is_their_leaving(change, share))
        sweep = places.Sweep(home, source, share, receipt.out_of_reach)
        for clear in (*places.IN_THE_LAKE, *places.OUTSIDE.values()):
            runtime.say(f"clear {clear.__name__.strip('_').replace('_', ' ')} of {source.name}")
            clear(sweep)
    receipt.out_of_reach += [f"{path}, which healthpipe did not write." for path in places.unknown_in(home)]
    receipt.when, receipt.out_of_reach = now(), [*dict.fromkeys(receipt.out_of_reach), ALWAYS_OUT_OF_REACH]
    for reword in (*(share.rewording() for share in journal.shares), replacing_words(journal.batches)):
        receipt = Receipt(**reworded(vars(receipt), reword, keys=False))
    write_json(home.root / "erasures" / f"{receipt.erasure}.json", receipt)
    for draft in home.lake.glob(f"{TEMPORARY}*-{home.journal.name}"):
        draft.unlink()
    home.journal.unlink()
    return receipt


def _is_their_leaving(change: Change, share: Share) -> bool:
    """The receipt lists what else happens, in derived tables too. Their rows have no numbers."""
    theirs = set(map(number_of, share.published.get(f"{change['batch']}/{change['table']}", ())))
    return change["change"] == "left" and bool(change["rows"]) and theirs.issuperset(change["rows"])
