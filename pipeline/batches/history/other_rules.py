"""Which of the batches that readers see were judged by other rules than today's. `status` asks, so this is light."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, partial

from pipeline.batches.building.terms import Keep, basis_of
from pipeline.batches.kinds import kind_of
from pipeline.engine.plan import Plan
from pipeline.engine.steps.fingerprints import rules_of
from pipeline.errors import HealthpipeError
from pipeline.messages import text
from pipeline.model.source import Source
from pipeline.store.batches import find_batch
from pipeline.store.foreign import published_table
from pipeline.store.home import Home
from pipeline.store.published import Edition, read_shown


@dataclass(frozen=True)
class OtherRules:
    source: str
    declared: list[str] = field(default_factory=list)
    """The batches that were judged by another declaration, or other settings."""
    lists: dict[str, list[str]] = field(default_factory=dict)
    """By another source's table, the batches whose rules read it before it changed."""
    error: str = ""
    """Why today's rules cannot be told."""

    @property
    def batches(self) -> list[str]:
        return list(dict.fromkeys([*self.declared, *(batch for batches in self.lists.values() for batch in batches)]))

    @property
    def sentence(self) -> str:
        """Empty if readers' tables follow today's rules."""
        form = "unknown" if self.error else "declared" if self.declared else "lists" if self.lists else ""
        figures = {"source": self.source, "batches": self.batches, "lists": list(self.lists), "error": self.error}
        return text("other_rules", form, figures=figures) if form else ""


def other_rules(home: Home, source: Source) -> OtherRules:
    try:
        return other_rules_in(home, source, read_shown(home, source.name))
    except HealthpipeError as error:
        return OtherRules(source.name, error=str(error))


def other_rules_in(home: Home, source: Source, shown: Sequence[Edition]) -> OtherRules:
    found, published = OtherRules(source.name), cache(partial(published_table, home))
    for chain in _chains(home, source, shown):
        today: dict[str, tuple[dict[str, str], list[str]]] = {}
        for edition in chain:
            if (alike := repr((edition.mode, edition.overrides, edition.terms))) not in today:
                basis = basis_of(home, source, edition, what_stays(chain))
                plan = Plan(basis.source, basis.settings.mode)
                today[alike] = rules_of(plan, basis.settings), [t for s in plan.of_kind("judge") for t in s.foreign]
            rules, lists = today[alike]
            # Readers have the derived tables and checks of the last batch alone.
            if any(edition.rules.get(kind) != rules[kind] for kind in (rules if edition is chain[-1] else ["judge"])):
                found.declared.append(edition.batch)
            for table in lists:
                if edition.foreign.get(table) != (other.content if (other := published(table)) else None):
                    found.lists.setdefault(table, []).append(edition.batch)
    return found


def what_stays(chain: Sequence[Edition]) -> Keep:
    """A sender may have changed how it writes dates, so batches that are shown together stay read as they were."""
    return Keep.NOTHING if len(chain) == 1 and chain[0].is_whole else Keep.READING


def _chains(home: Home, source: Source, shown: Sequence[Edition]) -> Iterator[list[Edition]]:
    """By scope. What a script made is the script's to make again."""
    for scope in dict.fromkeys(edition.scope for edition in shown):
        chain = [edition for edition in shown if edition.scope == scope]
        if kind_of(source, find_batch(home, source.name, chain[-1].batch)).can_be_rebuilt:
            yield chain
