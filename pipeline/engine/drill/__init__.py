"""Damages a copy of a delivery on purpose, and scores the rules against the log of that damage."""

from functools import cached_property
from typing import cast

from pipeline.engine.drill.damage import DEFECT_LOG, damage
from pipeline.engine.drill.score import SCORE, score
from pipeline.engine.steps.build import Build
from pipeline.engine.steps.raw_tables import Delivered, RawTables
from pipeline.engine.task import Task
from pipeline.errors import UsageError
from pipeline.hashing import digest
from pipeline.model.declaration.feeds import Delivery, File
from pipeline.model.declaration.tables import Table
from pipeline.model.facts.files import FileFacts
from pipeline.model.facts.steps import DamageFacts, ScoreFacts
from pipeline.store.lake.steps import Manifest, table_file


class Drill:
    def __init__(self, undamaged: Build, seed: int) -> None:
        if not undamaged.source.drill:
            raise UsageError(f"Source '{undamaged.source.name}' declares no drill.")
        self.undamaged = undamaged
        self.seed = seed

    @cached_property
    def defect_log(self) -> Manifest:
        """Makes the damaged copy, and the log of the damage. The log lies beside the copy, where no rule reads it."""
        build = _judged(self.undamaged)
        fingerprint = digest(build.fingerprints, build.source.drill, self.seed)
        return build.make(DEFECT_LOG, fingerprint, lambda task: (damage(task, build, self.seed), []))

    @property
    def planted(self) -> DamageFacts:
        return cast(DamageFacts, self.defect_log.facts)

    @property
    def scored(self) -> ScoreFacts:
        return cast(ScoreFacts, self.score.facts)

    @cached_property
    def damaged(self) -> Build:
        build = self.undamaged
        folder = build.folder(DEFECT_LOG, self.defect_log.fingerprint)
        files = {
            table: [File(name, folder / name) for name in names] for table, names in self.planted["copies"].items()
        }
        copies = Delivered(Delivery(files, []))
        return Build(
            build.runtime, build.plan, build.settings, build.batch, _WithCopies(build.raw, copies), build.around
        )

    @cached_property
    def score(self) -> Manifest:
        build = _judged(self.damaged)
        log = table_file(build.folder(DEFECT_LOG, self.defect_log.fingerprint), DEFECT_LOG.outputs[0].name)
        fingerprint = digest(self.defect_log.fingerprint, build.fingerprints)
        return build.make(SCORE, fingerprint, lambda task: (score(task, self.undamaged, build, log), []))


class _WithCopies:
    """Gives the batch's raw tables, with the damaged copies in place of some."""

    def __init__(self, whole: RawTables, copies: Delivered) -> None:
        self._of = dict.fromkeys(copies.files, copies)
        self._whole = whole
        self.files = whole.files | copies.files
        self.delivery = Delivery(whole.delivery.files | copies.delivery.files, [])

    def fingerprint(self, table: str, recipe: str) -> str:
        return (self._of.get(table) or self._whole).fingerprint(table, recipe)

    def write(self, task: Task, table: Table) -> FileFacts:
        return (self._of.get(table.name) or self._whole).write(task, table)


def _judged(build: Build) -> Build:
    for step in (*build.plan.of_kind("read"), *build.plan.of_kind("judge")):
        build.ensure(step)
    return build
