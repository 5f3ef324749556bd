"""What a source's checks should say now, whichever batch ran last.

Red means that somebody must act, amber that what readers see has findings, and green neither.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import dagster as dg

from pipeline.assessment import Assessor
from pipeline.assessment.findings import Findings
from pipeline.batches.arrival.pending import not_run
from pipeline.batches.building.holds import missing_parts
from pipeline.batches.history.outdated import outdated
from pipeline.batches.kinds import kind_of
from pipeline.batches.view import configured_for
from pipeline.engine.merge_plan import plan_of
from pipeline.messages import text
from pipeline.model.declaration.source import Source
from pipeline.model.privacy.plain_names import vocabulary_of
from pipeline.model.settings.resolving import resolve
from pipeline.orchestration.checks import check_specs
from pipeline.orchestration.keys import ALL_CLEAR, FRESH, TODAYS_RULES, asset_key, check_name, graph_of, published_key
from pipeline.orchestration.materialisations import what_readers_see
from pipeline.orchestration.metadata import Links, Metadata, in_order, sql_command
from pipeline.orchestration.verdicts import BatchChecks, Colour, Verdict, evidence_of, sink_verdict
from pipeline.store.disk.home import Home
from pipeline.store.exchanges.fetches import fetch_problem
from pipeline.store.lake.batches import Batch, State, list_batches
from pipeline.store.lake.freshness import overdue
from pipeline.store.views.counts import findings_seen

BATCHES_NAMED = 10


class Present:
    def __init__(self, home: Home, source: Source) -> None:
        self.home, self.source = home, source
        self.settings = resolve(source, home.settings(), {})
        self.plan = graph_of(home, source, self.settings)
        self.assessor = Assessor(home, source.name)
        self.editions, self.shown = self.assessor.editions, list(self.assessor.shown.values())
        self.batches = {b.name: b for b in list_batches(home, source.name) if kind_of(source, b).is_real}

    @cached_property
    def verdicts(self) -> dict[dg.AssetCheckKey, Verdict]:
        quiet = "" if self.shown else "Nothing is published."
        specs = (spec for step in self.plan.steps.values() for spec in check_specs(self.plan, step))
        verdicts = {spec.key: Verdict(spec.key, sentence=quiet) for spec in specs}
        failing: dict[dg.AssetCheckKey, list[str]] = {}
        for batch, verdict in self._in_held_batches:
            failing.setdefault(verdict.key, []).append(batch)
            if verdict.key in verdicts and verdicts[verdict.key].colour is not Colour.RED:
                verdicts[verdict.key] = verdict
        for key, (_, *others) in failing.items():
            if others and key in verdicts:
                also = text("check", "also_holds", figures={"what": verdicts[key].sentence, "batches": others})
                verdicts[key] = replace(verdicts[key], sentence=also)
        for verdict in self._in_what_readers_see():
            if (old := verdicts.get(verdict.key)) and (verdict.colour > old.colour or not (old.colour or old.metadata)):
                verdicts[verdict.key] = verdict
        sinks = (sink_verdict(self.home, self.source, name) for name in self.settings.sinks)
        return verdicts | {verdict.key: verdict for verdict in (*sinks, *self.of_the_source())}

    def of_the_source(self) -> Iterator[Verdict]:
        yield self._all_clear()
        key, other = dg.AssetCheckKey(published_key(self.source), TODAYS_RULES), outdated(self.home, self.source)
        yield Verdict(key, Colour.AMBER, other.sentence) if other.sentence else Verdict(key)
        if self.settings.due_every_days:
            key, late = dg.AssetCheckKey(published_key(self.source), FRESH), overdue(self.home, self.source.name)
            yield (
                Verdict(key, Colour.AMBER, f"{late} Look for a held batch, or ask the sender.")
                if late
                else Verdict(key)
            )

    @cached_property
    def _in_held_batches(self) -> list[tuple[str, Verdict]]:
        held = (batch for batch in reversed(self.batches.values()) if batch.state is State.HELD)
        return [(batch.name, v) for batch in held for v in self._of(batch, newest=True) if v.colour is Colour.RED]

    def _in_what_readers_see(self) -> Iterator[Verdict]:
        """Drift is about the latest delivery. A rule's check counts all batches, and tells of the last that it hit."""
        newest, found = {edition.scope: edition.batch for edition in self.shown}, self._findings
        order = [edition.batch for edition in self.shown]
        telling = {*newest.values(), *(max(batches, key=order.index) for batches in found.values())}
        for edition in (edition for edition in reversed(self.shown) if edition.batch in self.batches):
            if edition.batch in telling or any(missing_parts(line) for line in edition.ledger):
                seen = replace(edition.as_batch(self.batches[edition.batch]), state=State.PUBLISHED, problems=[])
                for verdict in self._of(seen, newest=newest[edition.scope] == edition.batch):
                    if not (verdict.colour and verdict.every_row):
                        yield verdict
                    elif edition.batch in found.get(verdict.key, ()):
                        yield self._of_all_batches(verdict, sum(found[verdict.key].values()))

    @cached_property
    def _findings(self) -> dict[dg.AssetCheckKey, dict[str, int]]:
        kept = {table.name: asset_key(self.source, self.plan.kept_name(table)) for table in self.plan.source.tables}
        found = findings_seen(self.home, self.source.name, self.shown).items()
        return {dg.AssetCheckKey(kept[table], check_name(rule)): rows for (table, rule), rows in found if table in kept}

    def _of_all_batches(self, verdict: Verdict, rows: int) -> Verdict:
        if rows == verdict.metadata["rows"]:
            return verdict
        own = {f"{label} in this batch": verdict.metadata[label] for label in ("rows", "share")}
        others = {label: value for label, value in verdict.metadata.items() if label != "share"}
        every = {"rows": rows, "see the rows of every batch": sql_command(self.home, verdict.every_row)}
        sentence = text("check", "in_all", figures={"rows": rows, "found": verdict.sentence})
        return replace(verdict, sentence=sentence, metadata=others | own | every)

    def _of(self, batch: Batch, *, newest: bool) -> Iterator[Verdict]:
        source, settings = configured_for(self.home, self.source, batch)
        assessment = Findings(self.assessor, source, batch, compared=newest).assessment()
        checks = BatchChecks(source, assessment, Links(self.home, settings, batch))
        plan = self.plan if source is self.source else plan_of(source, self.plan.mode)
        for step in plan.steps.values() if newest else plan.of_kind("judge"):
            yield from checks.of(step)

    def _all_clear(self) -> Verdict:
        key = dg.AssetCheckKey(published_key(self.source), ALL_CLEAR)
        assessments = [self.assessor.of(batch) for batch in reversed(self.batches.values())]
        waiting = [each for each in assessments if each.needs_a_person]
        cut_short = [each.batch.name for each in assessments if each.state in (State.UNFINISHED, State.INTERRUPTED)]
        closing = [text("check", "resumes", figures={"batches": cut_short})] if cut_short else []
        seen = what_readers_see(self.editions)
        closing.append(
            text("check", "readers_see", figures={"what": seen["readers see"], "revision": seen["revision"]})
        )
        known = vocabulary_of(self.source)
        ignored = [each.masked(known) for each in not_run(self.home, self.source) if each.is_ignored]
        ignored[:0] = filter(None, [fetch_problem(self.home, self.source.name)])
        if not waiting and not ignored:
            colour = Colour.AMBER if cut_short else Colour.GREEN
            return Verdict(key, colour, " ".join([text("check", "all_clear"), *closing]))
        sentences, steps = [], Metadata()
        for each in waiting[:BATCHES_NAMED]:
            links, figures = (
                Links(self.home, self.settings, each.batch),
                {"batch": each.batch.name, "label": each.label},
            )
            lead = text("check", "in_need_published" if each.state is State.PUBLISHED else "in_need", figures=figures)
            said, rows = evidence_of(verdict for name, verdict in self._in_held_batches if name == each.batch.name)
            sentences.append(" ".join(filter(None, [lead, *links.masked(each.why[:3]), said, each.for_readers])))
            own = rows | {"its runs": links.runs()} | links.actions(each, each.advised)
            steps |= {f"{each.batch.name}: {label}": value for label, value in own.items()}
        if more := [each.batch.name for each in waiting[BATCHES_NAMED:]]:
            sentences.append(text("check", "more_in_need", figures={"batches": more}))
        return Verdict(key, Colour.RED, "\n\n".join([*sentences, *ignored[:BATCHES_NAMED], *closing]), in_order(steps))
