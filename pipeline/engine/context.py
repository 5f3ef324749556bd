from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from pipeline.model.facts import SpellingFacts
from pipeline.store.decisions import Decision
from pipeline.store.published import Edition, Replacement


@dataclass(frozen=True)
class Context:
    """What a batch is judged against, besides its own rows, the declaration and the settings."""

    earlier: Sequence[Edition] = ()
    """The batches that it is appended to."""
    decisions: Sequence[Decision] = ()
    later: Sequence[Edition] = ()
    """The batches after it that its released rows wait behind."""
    releases: Sequence[Decision] = ()
    """Oldest first: those whose rows may compete for a unique value with a row on the other side of this batch."""
    replaced: Sequence[Replacement] = ()
    spellings: Mapping[str, Mapping[str, SpellingFacts]] = field(default_factory=dict)
    """By table and column, how its dates and numbers were read, where the settings would now read them otherwise."""
    still_valid: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    """By stored step that no earlier batch has outdated: what it was made against, and its fingerprint."""

    def of_table(self, table: str) -> "Context":
        releases = [decision for decision in self.releases if decision.table == table]
        return replace(
            self,
            decisions=[decision for decision in self.decisions if decision.table in (None, table)],
            later=self.later if releases else (),
            releases=releases,
            replaced=[each for each in self.replaced if each.table == table],
            spellings={table: self.spellings[table]} if table in self.spellings else {},
        )

    @property
    def sequel(self) -> list[object]:
        """All that the later batches add. It names their rows and not their files, which each rewriting changes."""
        later = [(edition.batch, edition.files, edition.kept_rows, edition.decisions) for edition in self.later]
        return [*later, *(decision.id for decision in self.releases), *self.replaced]
