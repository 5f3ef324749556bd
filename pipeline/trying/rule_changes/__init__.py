"""What today's declaration and settings would change for readers, and publishing that."""

from collections import Counter
from typing import TypedDict
from uuid import uuid4

from pipeline.after_publish import after_a_change
from pipeline.batches.history.differences import comparing
from pipeline.batches.publishing.changes import Change
from pipeline.batches.publishing.proposals import TodaysRules, carry_out, trial
from pipeline.batches.publishing.publication import Publication
from pipeline.engine.steps.build import Runtime
from pipeline.errors import Held, StepError, UsageError
from pipeline.messages import text
from pipeline.model.declaration.source import Source
from pipeline.model.facts.progress import Say
from pipeline.model.settings.resolving import configure
from pipeline.sources import find_source
from pipeline.store.disk.home import Home
from pipeline.store.lake.batches import require_batch
from pipeline.store.lake.hidden_names import hiding, masked
from pipeline.store.lake.published import read_shown
from pipeline.store.tables.stack import Stack
from pipeline.trying.rule_changes.causes import Cause, causes_in
from pipeline.trying.rule_changes.figures import DerivedFigures, figures_in


class FailingRows(TypedDict):
    check: str
    """A check goes by the name of the table with its failing rows."""
    before: int
    after: int


class Effect(TypedDict):
    source: str
    batches: list[str]
    """These batches are judged again."""
    changes: list[Change]
    rows: list[Cause]
    derived: list[DerivedFigures]
    checks: list[FailingRows]
    """Only the checks whose number of failing rows differs are listed."""
    holds: list[str]
    applied: bool
    notes: list[str]


def try_rules(home: Home, source_name: str, say: Say = lambda message: None, *, identifying: bool = False) -> Effect:
    source = _published(home, source_name)
    with trial(home, say) as runtime:
        publication = carry_out(runtime, source, TodaysRules())
        effect = effect_of(publication, identifying)
        effect["notes"] = after_a_change(publication).notes
        return effect


def apply_rules(
    home: Home,
    source_name: str,
    say: Say = lambda message: None,
    *,
    accept: bool = False,
    expected: Effect | None = None,
    identifying: bool = False,
) -> Effect:
    """Publishes what today's rules give, unless that is no longer the `expected` effect that a person agreed to."""
    effects: list[Effect] = []

    def check(publication: Publication) -> None:
        effects.append(effect := effect_of(publication, identifying))
        if expected and effect != expected | {"notes": []}:
            raise StepError(text("apply", "overtaken"))
        if not accept:
            refuse_if_held(effect)

    publication = carry_out(Runtime(home, str(uuid4()), say=say), _published(home, source_name), TodaysRules(check))
    effects[0]["applied"], effects[0]["notes"] = True, after_a_change(publication).notes
    return effects[0]


def refuse_if_held(effect: Effect) -> None:
    if effect["holds"]:
        raise Held(text("apply", "held", figures={"what": " ".join(effect["holds"])}))


def _published(home: Home, name: str) -> Source:
    source, editions = find_source(home, name), read_shown(home, name)
    if not editions:
        raise UsageError(text("apply", "nothing_published", figures={"source": name}))
    if driver := require_batch(home, name, editions[-1].batch).driver:
        raise UsageError(text("apply", "by_a_script", figures={"source": name, "driver": driver}))
    return source


def effect_of(publication: Publication, identifying: bool) -> Effect:
    timeline, home, name = publication.timeline, publication.timeline.home, publication.timeline.source.name
    effect = Effect(
        source=name,
        batches=publication.batches,
        changes=publication.changes,
        rows=[],
        derived=[],
        checks=[],
        holds=[hold.sentence for hold in publication.holds],
        applied=False,
        notes=[],
    )
    with comparing(timeline.runtime, timeline.source) as db:
        for scope, chain in timeline.chains.items():
            source = configure(timeline.source, home.root, home.settings(), chain[-1].overrides)[0]
            was, becomes = publication.sides(scope)
            effect["rows"] += causes_in(db, source, publication.moved, was, becomes, identifying=identifying)
            effect["derived"] += figures_in(db, source, was, becomes, identifying=identifying)
            before, after = _failing(was), _failing(becomes)
            changed = (check for check in sorted({*before, *after}) if before[check] != after[check])
            effect["checks"] += [FailingRows(check=c, before=before[c], after=after[c]) for c in changed]
    return effect if identifying else masked(effect, hiding(home, name))


def _failing(stack: Stack) -> Counter[str]:
    tables = (
        (last, name) for last in stack.editions[-1:] for name, table in last.tables.items() if table.role == "failing"
    )
    return Counter({name: last.contents.get(name, (0, ""))[0] for last, name in tables})
