"""Erases one person for good.

The mechanism is one decision, by which the raw layer leaves their rows blank. Every table is made anew from that, and
`places` clears what is not made from it. A journal holds the plan until all is done, so that a kill loses nothing.
"""

import getpass
import resource
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from uuid import uuid4

from pipeline.batches.history.rebuilding import Rebuilt, rebuilt
from pipeline.batches.history.timeline import Timeline
from pipeline.batches.publishing.changes import Change
from pipeline.batches.publishing.commit import commit, timeline_to_change
from pipeline.batches.publishing.gate import Passage, examine
from pipeline.batches.run import keep_up_to_date
from pipeline.engine.database import blaming, connect_in_memory, workspace
from pipeline.engine.steps.build import Runtime
from pipeline.erasure import places
from pipeline.erasure.plan import RowsOf, Search, Share
from pipeline.errors import HealthpipeError, StepError, UsageError
from pipeline.model.masking import MASK
from pipeline.model.places import number_of
from pipeline.model.progress import Say
from pipeline.model.rewording import replacing_words, reworded
from pipeline.model.settings import resolve
from pipeline.model.source import Source
from pipeline.sources import find_source, load_sources
from pipeline.store.batches import finished_steps, list_batches, save_batch
from pipeline.store.decisions import Decision, Decisions, new_id, read_decisions, record_decisions
from pipeline.store.erasures import folded
from pipeline.store.files import TEMPORARY, now, temporary_beside, write_json
from pipeline.store.home import Home
from pipeline.store.locks import is_locked, locked
from pipeline.store.records import read_record

__all__ = ["Receipt", "erase", "finish_erasing", "look_for"]

ALWAYS_OUT_OF_REACH = "Backups of the home or of a sink, and whatever was downloaded, sent on or copied from a query."


@dataclass
class Receipt:
    """It names nobody."""

    source: str
    rows: list[RowsOf]
    cells: int
    """Of other people's rows, which named the person and are emptied."""
    notes: list[str]
    erasure: str = ""
    who: str = ""
    when: str = ""
    why: str = ""
    changes: list[Change] = field(default_factory=list)
    """For readers, besides the person's rows leaving."""
    out_of_reach: list[str] = field(default_factory=list)
    dry_run: bool = False


@dataclass
class _Journal:
    receipt: Receipt
    shares: list[Share]
    batches: dict[str, str]
    """Those that are named after the person, each as the receipt gives it."""


def look_for(home: Home, source_name: str, id: str) -> tuple[Receipt, list[str]]:
    """What would be erased, and the names in it. Nothing is written."""
    with _searches(home, _affected(home, source_name), id) as searches:
        return replace(_receipt(searches), dry_run=True), searches[0].who


def erase(home: Home, source_name: str, id: str, who: str, why: str, say: Say = lambda message: None) -> Receipt:
    if not why.strip():
        raise UsageError("Say why the person is erased; the receipt keeps it.")
    sources, runtime = _affected(home, source_name), Runtime(home, str(uuid4()), say=say)
    with locked(home, "erasure", waiting=lambda: say("waiting for another erasure")):
        _finish(runtime)
        with _holding(home, sources, say):
            say("find the person")
            with _searches(home, sources, id) as searches:
                why = searches[0].without_the_person(why.replace(id.strip(), MASK) if len(id) > 3 else why)
                decision = Decision("erase", source_name, "", who.strip() or getpass.getuser(), why)
                shares = [each.share(replace(decision, id=new_id())) for each in searches if each.found]
                receipt = replace(_receipt(searches), erasure=shares[0].decision.id, who=decision.who, why=why)
                batches = {name: shown for each in searches for name, shown in each.batches_named_after_them().items()}
            shares += _of_readers(home, sources, shares)
            try:
                first = _prepared(runtime, sources[0], shares[0])
            except HealthpipeError as error:
                raise UsageError(f"Nobody was erased. {error.what}", error.remedy) from None
            write_json(home.journal, journal := _Journal(receipt, shares, batches))
            return _carry_out(runtime, journal, first)


def finish_erasing(home: Home, say: Say = lambda message: None) -> Receipt | None:
    """If an erasure was killed. One that is under way is left to itself."""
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
        return _carry_out(runtime, journal)


def _affected(home: Home, source_name: str) -> list[Source]:
    """The source, and then those that are made from it or read its tables."""
    sources, stored = [find_source(home, source_name)], home.stored_sources()
    following = {each.name: each.follows.source for each in load_sources(home)[0] if each.follows}
    for upstream in sources:
        for other in (other for other in stored if all(other != each.name for each in sources)):
            if following.get(other) == upstream.name or upstream.name in _read_by(home, other):
                sources.append(find_source(home, other))
    return sources


def _read_by(home: Home, source: str) -> set[str]:
    return {table.partition(".")[0] for batch in list_batches(home, source) for table in batch.foreign}


def _of_readers(home: Home, sources: Sequence[Source], shares: Sequence[Share]) -> list[Share]:
    """They were delivered nothing of the person, but their derived tables may have read something."""
    first, done = shares[0], {share.decision.source for share in shares}
    readers = (each.name for each in sources if each.name not in done and _read_by(home, each.name))
    bare = replace(first.decision, marks=[], key_check="")
    return [Share(replace(bare, source=name, id=new_id()), words=first.words) for name in readers]


@contextmanager
def _searches(home: Home, sources: Sequence[Source], id: str) -> Iterator[list[Search]]:
    if not id.strip():
        raise UsageError("Give one of the person's ids.")
    settings, spill = resolve(sources[0], home.settings(), {}), temporary_beside(home.lake / "spill")
    with blaming("Finding the person"), workspace(connect_in_memory, settings, spill) as db:
        (first := Search(home, sources[0], db)).by_id(id.strip())
        if not first.found:
            raise UsageError(f"No batch of {sources[0].name} has a person with that id. Names are not searched.")
        followers = [
            Search(home, each, db) for each in sources if each.follows and each.follows.source == first.source.name
        ]
        for follower in followers:
            follower.by_upstream_ids(first.ids or {folded(id)})
        yield [first, *followers]


def _receipt(searches: Sequence[Search]) -> Receipt:
    notes = [note for search in searches for note in search.notes()]
    rows = [count for search in searches for count in search.counts()]
    return Receipt(searches[0].source.name, rows, sum(search.cells() for search in searches), notes)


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


def _prepared(runtime: Runtime, source: Source, share: Share) -> tuple[Timeline, Rebuilt, Passage]:
    before, new = timeline_to_change(runtime, source), {each.id: each for each in (*share.decisions, share.decision)}
    history = ({each.id: each for each in before.decisions.history} | new).values()
    made = rebuilt(replace(before, decisions=Decisions(history)))
    _prove(made, share)
    return before, made, examine(made.timeline)


def _prove(made: Rebuilt, share: Share) -> None:
    """The search and the marks find the person's rows in two different ways, and must agree."""
    for record in made.records:
        for read in (step for step in finished_steps(made.timeline.home, record).values() if step.kind == "read"):
            table = read.step.removeprefix("read.")
            if missed := set(share.numbers.get(f"{record.name}/{table}", ())).difference(read.file.get("erased", ())):
                raise StepError(f"Row {number_of(min(missed))} of {table} in batch '{record.name}' would have stayed.")


def _carry_out(runtime: Runtime, journal: _Journal, first: tuple[Timeline, Rebuilt, Passage] | None = None) -> Receipt:
    home, receipt = runtime.home, replace(journal.receipt, changes=[], out_of_reach=[])
    for share in journal.shares:  # At once, so that no run lets the person in again, whatever happens next.
        if all(each.id != share.decision.id for each in read_decisions(home, share.decision.source).history):
            record_decisions(home, share.decision.source, [share.decision])
    for share in journal.shares:
        source = find_source(home, share.decision.source)
        before, made, passage = first if first and share is journal.shares[0] else _prepared(runtime, source, share)
        for record in made.records:
            keep_up_to_date(record, record, before, made.timeline)
            save_batch(home, replace(record, restated_by=runtime.run_id))
        receipt.changes += (c for c in commit(passage, [share.decision]).changes if not _is_their_leaving(c, share))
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
    """The receipt lists what else happens. A derived table's rows have no numbers."""
    theirs = set(map(number_of, share.numbers.get(f"{change['batch']}/{change['table']}", ())))
    return change["change"] == "left" and not change["whole"] and theirs.issuperset(change["rows"])
