"""Which of the batches that readers see were made by other rules than today's, or from tables that have changed.

`status` asks, so this loads little of the engine.
"""

from dataclasses import dataclass, field
from functools import cache

from pipeline.batches.building.terms import basis_of, what_stays
from pipeline.batches.kinds import kind_of
from pipeline.engine.plan import Plan
from pipeline.engine.steps.fingerprints import rules_of
from pipeline.errors import HealthpipeError
from pipeline.messages import text
from pipeline.model.declaration.source import Source
from pipeline.model.settings.resolving import resolve
from pipeline.store.disk.home import Home
from pipeline.store.lake.batches import batch_of, find_batch
from pipeline.store.lake.published import Edition, shown
from pipeline.store.tables.foreign import Published


@dataclass
class Outdated:
    source: str
    declared: list[str] = field(default_factory=list)
    """These batches were judged by another declaration, or with other settings."""
    has_other_derived_tables: bool = False
    """The derived tables that readers see were declared in another way than today's."""
    tables: dict[str, list[str]] = field(default_factory=dict)
    """Each table of another source is listed with the batches that read it before it changed."""
    followed: str = ""
    """This names the source that it is made from, if readers see that differently now."""
    error: str = ""
    """This says why today's rules cannot be told."""

    @property
    def batches(self) -> list[str]:
        return list(dict.fromkeys([*self.declared, *(batch for batches in self.tables.values() for batch in batches)]))

    @property
    def stale_batches(self) -> set[str]:
        """Names the batches that read another source's table before it changed."""
        return set[str]().union(*self.tables.values())

    @property
    def is_stale(self) -> bool:
        """Says whether its tables disagree with those of another source."""
        return bool(self.tables or self.followed)

    @property
    def sentence(self) -> str:
        """Says what is out of date, or is empty if nothing is."""
        forms = {"unknown": self.error, "declared": self.declared, "tables": self.tables, "followed": self.followed}
        figures = {**vars(self), "batches": self.batches, "tables": list(self.tables)}
        return " ".join(text("outdated", form, figures=figures) for form, applies in forms.items() if applies)


def outdated(home: Home, source: Source) -> Outdated:
    try:
        return outdated_in(Published(home), source)
    except HealthpipeError as error:
        return Outdated(source.name, error=str(error))


def outdated_in(published: Published, source: Source) -> Outdated:
    home, found, table_of = published.home, Outdated(source.name), cache(published.table)
    seen = shown(published.editions(source.name))
    for scope in dict.fromkeys(edition.scope for edition in seen):
        chain = [edition for edition in seen if edition.scope == scope]
        # What a script made is the script's to make again.
        if not kind_of(source, find_batch(home, source.name, chain[-1].batch)).can_be_rebuilt:
            continue
        today: dict[str, tuple[dict[str, str], Plan]] = {}
        for edition in chain:
            if (alike := repr((edition.mode, edition.overrides, edition.terms))) not in today:
                basis = basis_of(home, source, edition, what_stays(chain))
                plan = Plan(basis.source, basis.settings.mode)
                today[alike] = rules_of(plan, basis.settings), plan
            rules, plan = today[alike]
            # Readers have the derived tables and checks of the last batch alone.
            kinds = list(rules) if edition is chain[-1] else ["judge"]
            if any(edition.rules.get(kind) != rules[kind] for kind in kinds):
                found.declared.append(edition.batch)
            if edition is chain[-1] and edition.rules.get("derive", rules["derive"]) != rules["derive"]:
                found.has_other_derived_tables = True
            for table in {table for step in plan.steps.values() if step.kind in kinds for table in step.foreign}:
                content = other.content if (other := table_of(table)) else None
                if edition.foreign.get(table, content) != content:
                    found.tables.setdefault(table, []).append(edition.batch)
        if source.follows and _is_behind_what_it_follows(published, source, chain[-1]):
            found.followed = source.follows.source
    return found


def _is_behind_what_it_follows(published: Published, source: Source, edition: Edition) -> bool:
    from pipeline.batches.building.origins import still_delivered

    home = published.home
    if not (followed := edition.followed):
        return False
    if [each.batch for each in shown(published.editions(followed.source))[-1:]] != [followed.batch]:
        return resolve(source, home.settings(), {}).follow
    return not still_delivered(home, source, batch_of(home, source.name, edition))
