"""Which source reads which, by what each has stored: a followed batch, a reference, `consults` or a derived table."""

from collections.abc import Callable, Iterable
from graphlib import CycleError, TopologicalSorter

from pipeline.errors import Damaged, DeclarationError
from pipeline.store.disk.home import Home
from pipeline.store.lake.published import Provenance, read_editions

Records = Callable[[Home, str], Iterable[Provenance]]


def read_by(records: Iterable[Provenance]) -> set[str]:
    """The other sources whose tables went into these batches."""
    read = (
        (each.followed and each.followed.source, *(table.partition(".")[0] for table in each.foreign))
        for each in records
    )
    return {source for sources in read for source in sources if source}


class Graph:
    def __init__(self, home: Home, records: Records = read_editions) -> None:
        self.reads: dict[str, set[str]] = {}
        self.damage: list[Damaged] = []
        """Each of these keeps a source out of the graph, though it may read any other."""
        for source in home.stored_sources():
            try:
                self.reads[source] = read_by(records(home, source))
            except Damaged as error:
                self.damage.append(error)

    def with_readers(self, sources: Iterable[str]) -> list[str]:
        """Returns these sources and all that read them, however indirectly. Each comes after what it reads."""
        found = list(sources)
        for source in found:
            found += [reader for reader, read in self.reads.items() if source in read and reader not in found]
        return self._in_order(found)

    def with_inputs(self, sources: Iterable[str]) -> list[str]:
        """Returns these sources and all that they read, however indirectly. Each comes after what it reads."""
        found = list(sources)
        for source in found:
            found += sorted(self.reads.get(source, set()) - set(found))
        return self._in_order(found)

    def _in_order(self, sources: list[str]) -> list[str]:
        try:
            return list(TopologicalSorter({s: self.reads.get(s, set()) & {*sources} for s in sources}).static_order())
        except CycleError as error:
            circle = " and ".join(dict.fromkeys(error.args[1]))
            raise DeclarationError(f"The published tables of {circle} read each other; apply today's rules.") from None
