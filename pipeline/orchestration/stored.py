"""A run of a batch as it stands. It only reads the stored steps, so it changes no table and sends no alert."""

from collections.abc import Iterator
from functools import cached_property
from typing import cast

import dagster as dg

from pipeline.assessment.findings import assess
from pipeline.batches.building.terms import Keep, basis_of
from pipeline.batches.view import configured_for
from pipeline.engine.merge_plan import plan_of
from pipeline.engine.plan import Plan
from pipeline.engine.steps.fingerprints import rules_of
from pipeline.errors import StepError
from pipeline.messages import joined, text
from pipeline.model.declaration.modes import Mode
from pipeline.model.declaration.source import Source
from pipeline.orchestration.holding import held
from pipeline.orchestration.keys import sink_key
from pipeline.orchestration.materialisations import Result, publication, results_of
from pipeline.orchestration.metadata import Links, Metadata
from pipeline.orchestration.verdicts import BatchChecks, sink_verdict
from pipeline.sinks import sinks_behind
from pipeline.store.disk.home import Home
from pipeline.store.exchanges.sinks import last_fed
from pipeline.store.lake.batches import State, require_batch
from pipeline.store.lake.published import read_editions


class StoredBatch:
    def __init__(self, home: Home, declared: Source, name: str) -> None:
        self.home, self.declared, self.batch = home, declared, require_batch(home, declared.name, name)
        self.source, self.settings = configured_for(home, declared, self.batch)
        self.plan = plan_of(self.source, cast(Mode, self.batch.mode))
        self.assessment = assess(home, self.source, self.batch)
        self.checks = BatchChecks(self.source, self.assessment, Links(home, self.settings, self.batch))
        self.editions = read_editions(home, declared.name)
        self.edition = next((e for e in self.editions if (e.batch, e.steps) == (name, self.batch.steps)), None)
        self.is_told = False
        """The run has come as far as the batch did."""

    def tables(self, context: dg.AssetExecutionContext, kind: str) -> Iterator[Result]:
        """If the batch was stopped, the op that lacks a step fails."""
        is_outdated = self.edition and self.edition.rules.get(kind) != self._todays_rules.get(kind)
        tags = {"dagster/code_version": "earlier rules"} if is_outdated else None
        for step in self.plan.of_kind(kind):
            yield from results_of(context, self.checks, step, {"reused": True}, tags)
        if not all(self.checks.manifest(step.name) for step in self.plan.of_kind(kind)):
            self._fail_if_stopped()

    def published(self, context: dg.AssetExecutionContext) -> Iterator[Result]:
        self._fail_if_stopped()
        self.is_told = True
        if self.edition and self.assessment.state is State.PUBLISHED:
            said = joined([text("check", "as_it_stands"), self.assessment.for_readers])
            context.log.info(said)
            yield publication(self.checks.links, self.edition, self.editions, said)

    def sink(self, context: dg.AssetExecutionContext, name: str) -> Iterator[Result]:
        faults = [p.sentence for p in self.assessment.reasons if p.code == "sink" and p.figures["sink"] == name]
        if faults:
            raise StepError(joined(faults))
        if name not in sinks_behind(self.home, self.declared, self.settings):
            metadata: Metadata = {"reused": True, "to": last_fed(self.home, self.source.name, name).place}
            yield dg.MaterializeResult(asset_key=sink_key(self.source, name), metadata=metadata)
            yield sink_verdict(self.home, self.source, name).as_result()

    def _fail_if_stopped(self) -> None:
        if self.assessment.state is State.HELD:
            self.is_told = True
            raise held(self.checks, self.plan)
        if self.assessment.state is State.FAILED:
            self.is_told = True
            lead = text("check", "run_failed", figures={"batch": self.batch.name, "source": self.source.name})
            raise StepError(self.checks.links.masked(joined([lead, *self.assessment.why, self.assessment.for_readers])))

    @cached_property
    def _todays_rules(self) -> dict[str, str]:
        basis = basis_of(self.home, self.declared, self.batch, Keep.READING)
        return rules_of(Plan(basis.source, basis.settings.mode), basis.settings)
