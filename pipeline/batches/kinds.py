"""What sets uploads, drills and a script's batches apart from an ordinary delivery."""

from contextlib import suppress
from pathlib import Path

from pipeline.engine.reading.folders import Listing, hash_of
from pipeline.errors import DeliveryError, UsageError
from pipeline.model.declaration.source import Source
from pipeline.model.facts.files import contents_in
from pipeline.store.disk.home import Home
from pipeline.store.lake.batches import Batch, State


class Kind:
    """Answers for an ordinary delivery. Each other kind of batch overrides what differs."""

    is_real = True
    """It can be published, and is judged with the decisions and against the published batches."""
    is_managed = True
    """Sensors and schedules run it, and it is compared with the batches before it."""
    has_thresholds = True
    can_be_rebuilt = True
    has_a_usual_size = True
    is_known_by_content = False
    """Its name and place say nothing, since many people call their file list.xlsx. It is one file."""
    is_a_registry = False
    """Its records are kept here and nowhere else. So a person chooses between two that are one, accepting a batch
    closes its reviews, and undoing one takes back what was decided about it.
    """
    answers_its_uploader = False
    """It gets a page and a workbook of its flagged rows."""

    def refuse_runs(self, batch: Batch) -> None:
        pass

    def refuse_decisions(self, batch: Batch) -> None:
        pass

    def is_closed(self, batch: Batch) -> bool:
        """Says whether new content in its delivery's place is a new batch."""
        return batch.state is State.UNDONE

    def is_delivered_again(self, home: Home, batch: Batch, path: Path, scope: str) -> bool:
        """A file from another place is another delivery, unless this very one has moved there."""
        place = home.root / batch.path
        return place == path or (not place.exists() and _has_content(batch, path))


class Upload(Kind):
    """An upload is a list that a person sent."""

    has_a_usual_size = False
    is_known_by_content = is_a_registry = answers_its_uploader = True

    def is_closed(self, batch: Batch) -> bool:
        return batch.state not in (State.NEW, State.FAILED)

    def is_delivered_again(self, home: Home, batch: Batch, path: Path, scope: str) -> bool:
        if home.root / batch.path == path and not (self.is_closed(batch) and path.exists()):
            return True
        return batch.scope == scope and _has_content(batch, path)


class Drill(Kind):
    is_real = False
    is_managed = False

    def refuse_decisions(self, batch: Batch) -> None:
        raise UsageError(f"Batch '{batch.name}' is a drill, which takes no decisions.")

    def is_delivered_again(self, home: Home, batch: Batch, path: Path, scope: str) -> bool:
        return False


class Scripted(Kind):
    is_managed = False
    has_thresholds = False  # The script applies one to all of its batches together.
    can_be_rebuilt = False

    def refuse_runs(self, batch: Batch) -> None:
        raise UsageError(f"Batch '{batch.name}' is made by {batch.driver}; change its data or units, and run that.")

    def refuse_decisions(self, batch: Batch) -> None:
        self.refuse_runs(batch)


def kind_of(source: Source, batch: Batch | None = None) -> Kind:
    if batch and batch.drill_seed is not None:
        return Drill()
    if batch and batch.driver:
        return Scripted()
    return Upload() if source.uploads else Kind()


def _has_content(batch: Batch, path: Path) -> bool:
    hashes = contents_in(batch.files)
    with suppress(DeliveryError):
        return bool(hashes) and path.exists() and hashes <= set(map(hash_of, Listing(path).files))
    return False
