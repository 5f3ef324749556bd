from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from pipeline.model.facts.steps import SpellingFacts
from pipeline.store.deciding.decisions import Decision
from pipeline.store.lake.published import Edition, Replacement


@dataclass(frozen=True)
class Context:
    """Holds what a batch is judged against, besides its own rows, the declaration and the settings."""

    earlier: Sequence[Edition] = ()
    """The batch is added to these."""
    decisions: Sequence[Decision] = ()
    later: Sequence[Edition] = ()
    """The batch's released rows wait behind these later batches."""
    releases: Sequence[Decision] = ()
    """The rows of these releases, oldest first, may compete for a unique value across this batch."""
    replaced: Sequence[Replacement] = ()
    spellings: Mapping[str, Mapping[str, SpellingFacts]] = field(default_factory=dict)
    """Where the settings would now read a column's dates or numbers otherwise, this says how they were read."""
    still_valid: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    """These stored steps are not outdated. Each has what it was made against, and its fingerprint."""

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
        """Returns all that the later batches add.

        It names their rows and not their files, which each rewriting changes.
        """
        later = [(edition.batch, edition.files, edition.kept_rows, edition.decisions) for edition in self.later]
        return [*later, *(decision.id for decision in self.releases), *self.replaced]
