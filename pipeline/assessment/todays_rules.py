"""Whether what readers see follows today's rules, for those who have not loaded the sources."""

from collections.abc import Iterable, Iterator

from pipeline.batches.history.other_rules import OtherRules, other_rules
from pipeline.errors import DeclarationError, HealthpipeError
from pipeline.sources import find_source
from pipeline.store.home import Home
from pipeline.store.published import read_shown


def under_other_rules(home: Home, sources: Iterable[str]) -> Iterator[OtherRules]:
    for name in (name for name in sources if read_shown(home, name)):
        try:
            found = other_rules(home, find_source(home, name, rehearsed=False))
        except DeclarationError as error:
            found = OtherRules(name, error=str(error))
        except HealthpipeError:  # The home does not declare it, so it has no rules of today.
            continue
        if found.sentence:
            yield found
