"""What a source's checks should say now, whichever batch ran last.

Red means that somebody must act, amber that what readers see has findings, and green neither.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, cached_property

import dagster as dg

from pipeline.batches.drift import Drift, drift_of
from pipeline.batches.history import History, TableFacts
from pipeline.batches.holds import missing_parts
from pipeline.batches.kinds import kind_of
from pipeline.batches.pending import not_run
from pipeline.batches.senders import SenderWarning, sender_warnings
from pipeline.batches.states import NEED_A_PERSON, current_state
from pipeline.engine.merge_plan import plan_of
from pipeline.errors import HealthpipeError
from pipeline.model.modes import MODES
from pipeline.model.settings import configure, resolve
from pipeline.model.source import Source
from pipeline.model.tables import Table
from pipeline.orchestration.checks import check_specs
from pipeline.orchestration.keys import ALL_CLEAR, FRESH, graph_of, published_key
from pipeline.orchestration.verdicts import Colour, Evidence, Verdict
from pipeline.orchestration.wording import Advice, Metadata, in_order
from pipeline.sinks import sinks_behind
from pipeline.store.batches import Batch, State, list_batches
from pipeline.store.freshness import overdue
from pipeline.store.holds import LOSSES, Hold, hold_from_sentence
from pipeline.store.home import Home
from pipeline.store.published import Edition, read_editions, revision_of, shown
from pipeline.store.steps import Manifest, read_manifest, step_folder

BATCHES_NAMED = 10


class Present:
    def __init__(self, home: Home, source: Source) -> None:
        self.home, self.source = home, source
        self.settings = resolve(source, home.settings(), {})
        self.plan = graph_of(home, source, self.settings)
        self.editions = read_editions(home, source.name)
        self.shown = shown(self.editions)
        self.batches = {b.name: b for b in list_batches(home, source.name) if kind_of(source, b).is_real}

    @cached_property
    def verdicts(self) -> dict[dg.AssetCheckKey, Verdict]:
        quiet = "" if self.shown else "Nothing is published."
        specs = (spec for step in self.plan.steps.values() for spec in check_specs(self.plan, step))
        verdicts = {spec.key: Verdict(spec.key, sentence=quiet) for spec in specs}
        failing: dict[dg.AssetCheckKey, list[str]] = {}
        for batch, verdict in self._in_held_batches():
            failing.setdefault(verdict.key, []).append(batch)
            if verdict.key in verdicts and verdicts[verdict.key].colour is not Colour.RED:
                verdicts[verdict.key] = verdict
        for key, (_, *others) in failing.items():
            if others and key in verdicts:
                also = f"{verdicts[key].sentence} It also holds batch {_some(others)}."
                verdicts[key] = replace(verdicts[key], sentence=also)
        for verdict in self._in_what_readers_see():
            if (old := verdicts.get(verdict.key)) and (verdict.colour > old.colour or not (old.colour or old.metadata)):
                verdicts[verdict.key] = verdict
        return verdicts | {verdict.key: verdict for verdict in self.of_the_source()}

    def of_the_source(self) -> Iterator[Verdict]:
        yield self._all_clear()
        if self.settings.due_every_days:
            key, late = dg.AssetCheckKey(published_key(self.source), FRESH), overdue(self.home, self.source.name)
            yield (
                Verdict(key, Colour.AMBER, f"{late} Look for a held batch, or ask the sender.")
                if late
                else Verdict(key)
            )

    def _in_held_batches(self) -> Iterator[tuple[str, Verdict]]:
        for batch in (batch for batch in reversed(self.batches.values()) if batch.state is State.HELD):
            holds = batch.holds or [hold_from_sentence(sentence) for sentence in batch.why]
            yield from ((batch.name, v) for v in self._of(batch, holds, newest=True) if v.colour is Colour.RED)

    def _in_what_readers_see(self) -> Iterator[Verdict]:
        """Newest first. Drift is about the latest delivery alone."""
        newest = {edition.scope: edition for edition in self.shown}
        for edition in reversed(self.shown):
            is_newest = newest[edition.scope] is edition
            has_findings = any(
                line["rows_in"] != line["kept"]
                or line["corrected"] + line["warned"] + line["in_review"]
                or missing_parts(line)
                for line in edition.ledger
            )
            if (is_newest or has_findings) and edition.batch in self.batches:
                yield from self._of(edition.as_batch(self.batches[edition.batch]), [], newest=is_newest)

    def _of(self, batch: Batch, holds: Sequence[Hold], *, newest: bool) -> Iterator[Verdict]:
        root = self.home.batch_folder(batch.source, batch.name)
        try:
            source, settings = configure(self.source, self.home.root, self.home.settings(), batch.overrides)
        except HealthpipeError:  # Its run says what is wrong.
            source, settings = self.source, self.settings
        kind = kind_of(source, batch)

        def manifest_of(step: str) -> Manifest | None:
            return read_manifest(step_folder(root, step, batch.steps.get(step, "")))

        @cache
        def compared(table: str) -> tuple[TableFacts, list[TableFacts]] | None:
            read, judged = (manifest_of(f"{step}.{table}") if newest else None for step in ("read", "judge"))
            if not (read and judged and kind.is_managed):
                return None
            return TableFacts(batch.name, read.file, judged.judged), History(self.home, batch, self.editions).of(table)

        def drift_in(table: Table) -> list[Drift]:
            return drift_of(*facts, MODES[batch.mode], kind) if (facts := compared(table.name)) else []

        def senders_of(table: Table) -> list[SenderWarning]:
            return sender_warnings(table, *facts, MODES[batch.mode]) if (facts := compared(table.name)) else []

        evidence = Evidence(source, Advice(self.home, settings, batch), manifest_of, holds, drift_in, senders_of)
        plan = self.plan if source is self.source else plan_of(source, self.plan.mode)
        for step in plan.steps.values() if newest else plan.of_kind("judge"):
            yield from evidence.verdicts(step)

    def _all_clear(self) -> Verdict:
        key, waiting = dg.AssetCheckKey(published_key(self.source), ALL_CLEAR), list(self._in_need())
        ignored = [each.sentence for each in not_run(self.home, self.source) if each.is_ignored]
        if not waiting and not ignored:
            return Verdict(key, sentence="No batch is held or has failed, and nothing in the inbox is ignored.")
        sentences, steps = [], Metadata()
        for batch, state in waiting[:BATCHES_NAMED]:
            advice = Advice(self.home, self.settings, batch)
            said = {State.FAILED: "has failed", State.PUBLISHED: "is published, with a fault"}.get(state, f"is {state}")
            sentences.append(" ".join([f"Batch {batch.name} {said}.", *batch.why[:3]]))
            own = {"its run": advice.run(), **advice.rerun()}
            if state is State.HELD and all(hold.acceptable for hold in batch.holds):
                loses = any(hold.kind in LOSSES for hold in batch.holds)
                own |= advice.accept("or publish it, and readers lose those rows" if loses else "or publish it")
            own |= advice.undo("or drop it") if state is not State.PUBLISHED else {}
            steps |= {f"{batch.name}: {label}": value for label, value in own.items()}
        if more := [batch.name for batch, _ in waiting[BATCHES_NAMED:]]:
            sentences.append(f"{len(more):,} more batches need a person: {_some(more)}.")
        return Verdict(key, Colour.RED, "\n\n".join([*sentences, *ignored[:BATCHES_NAMED]]), in_order(steps))

    def _in_need(self) -> Iterator[tuple[Batch, State]]:
        seen = {edition.batch for edition in self.shown}
        # A sink's fault is over once the sink has caught up, by whichever run.
        at_fault = not self.settings.sinks or sinks_behind(self.home, self.source, self.settings)
        for batch in reversed(self.batches.values()):
            state = current_state(self.home, batch)
            has_a_fault = state is State.PUBLISHED and batch.why and batch.name in seen and at_fault
            if state in NEED_A_PERSON or has_a_fault:
                yield batch, state


def what_readers_see(editions: Sequence[Edition]) -> Metadata:
    current = shown(editions)
    names = [edition.batch for edition in current]
    said = (
        f"{len(names):,} batches, up to {names[-1]}" if len(names) > 1 else f"batch {names[0]}" if names else "nothing"
    )
    kept = sum(line["kept"] for edition in current for line in edition.ledger)
    counted = "versions that readers have" if any(edition.merged for edition in current) else "rows that readers see"
    return {"readers see": said, counted: kept, "revision": revision_of(editions)}


def ledger_of(edition: Edition) -> Metadata:
    lines = [{k: v for k, v in Metadata(line).items() if isinstance(v, int | str)} for line in edition.ledger]
    columns = dict.fromkeys(column for line in lines for column in line)  # Dagster wants the same in every record.
    records = [dg.TableRecord({column: line.get(column) for column in columns}) for line in lines]
    schema = dg.TableSchema([dg.TableColumn(column) for column in columns])
    return {"as of": edition.as_of, "ledger": dg.MetadataValue.table(records, schema)}


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:BATCHES_NAMED]) + (" and more" if len(names) > BATCHES_NAMED else "")
