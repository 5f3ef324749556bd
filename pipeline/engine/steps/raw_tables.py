"""How a build gets its raw tables."""

from functools import cached_property
from typing import Protocol

from pipeline.engine.reading.folders import hash_files, signature
from pipeline.engine.reading.raw import RawLayer, write_absent
from pipeline.engine.task import Task
from pipeline.errors import DeliveryError
from pipeline.hashing import digest
from pipeline.model.declaration.feeds import Delivery
from pipeline.model.declaration.tables import Table
from pipeline.model.facts.files import FileFacts, FileRef
from pipeline.model.facts.progress import RowCount


class RawTables(Protocol):
    @property
    def files(self) -> dict[str, FileRef]:
        """Returns what was delivered for each table."""

    @property
    def delivery(self) -> Delivery:
        """Returns the files that are still to be read."""

    def fingerprint(self, table: str, recipe: str) -> str:
        """Returns the fingerprint of the step that reads the table.

        `recipe` is a hash of how it would be read today.
        """

    def write(self, task: Task, table: Table) -> FileFacts: ...


class Delivered:
    def __init__(self, delivery: Delivery, known_hashes: dict[str, str] | None = None) -> None:
        self.delivery = delivery
        self._known_hashes = {} if known_hashes is None else known_hashes
        self._signatures = {
            path: signature(path) for path in {f.path for files in delivery.files.values() for f in files}
        }

    @cached_property
    def files(self) -> dict[str, FileRef]:
        fed = {table: FileRef(name=feed.name, sha256=feed.digest) for table, feed in self.delivery.feeds.items()}
        return fed | hash_files(self.delivery.files, self._known_hashes)

    def fingerprint(self, table: str, recipe: str) -> str:
        feed = self.delivery.feeds.get(table)
        return digest(recipe, self.files.get(table), feed and feed.code)

    def write(self, task: Task, table: Table) -> FileFacts:
        if feed := self.delivery.feeds.get(table.name):
            return feed.write(task.target("raw"), task.say)
        if not (files := self.delivery.files.get(table.name)):
            return write_absent(table, task.target("raw"))

        def progress(rows: int) -> None:
            task.say(RowCount(f"read {table.name}: {rows:,} rows"))

        target = task.target("raw")
        if splitter := self.delivery.splitter:
            facts = splitter.write(table, target, task.batch, task.started_at, task.say)
        else:
            facts = RawLayer(target, task.batch, task.started_at, progress).write(files, table, task.settings)
        if path := next(
            (path for path in {file.path for file in files} if signature(path) != self._signatures[path]), None
        ):
            raise DeliveryError(f"{path.name} changed during the run; run again once it has been written.")
        return facts
