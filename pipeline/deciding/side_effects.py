"""A row that readers see leaves only when the decision is about that row, or about a whole batch."""

from collections.abc import Iterator
from contextlib import suppress

from pipeline.batches.history.restating import judged_again, restated
from pipeline.batches.history.timeline import Timeline
from pipeline.batches.publishing.gate import examine
from pipeline.batches.publishing.publication import Publication
from pipeline.deciding.preview import findings_in
from pipeline.errors import HealthpipeError, Remedy, UsageError
from pipeline.messages import counted
from pipeline.model.facts.places import own_row
from pipeline.model.rules.declared import References
from pipeline.shell import command

Rows = dict[tuple[str, str], set[int]]
"""By batch and table."""


def refuse_side_effects(before: Timeline, publication: Publication, batch: str) -> None:
    """Refuses decisions about `batch` that would take an unrelated row from readers."""
    with suppress(HealthpipeError):  # What an interrupted decision still has to do is not this one's doing.
        before = restated(before)
    after = publication.timeline
    old, own = before.edition(batch), after.shown.get(batch)
    given = {decision.id for decision in after.decisions.in_force} - {d.id for d in before.decisions.in_force}
    # Publishing a batch is what its run would have done, and a person has accepted whatever held that.
    publishes = own and (not old or old.files != own.files or (own.accepted_despite and not old.accepted_despite))
    if publishes:
        return
    is_from_there = list(publication.before) == list(before.editions)
    if not (leaving := _leaving(publication if is_from_there else examine(after, before=before.editions))):
        return
    _refuse_if_they_would_leave_anyway(before, {at: rows for at, rows in leaving.items() if at[0] in after.shown})
    # What follows from a batch that comes or goes is part of that, and a reversal brings back what was there.
    if not given or before.shown.keys() != after.shown.keys():
        return
    if stranger := next(_strangers(after, leaving, given), None):
        batch_name, table, row, reason = stranger
        raise UsageError(
            f"That would take row {row} of {table} in batch '{batch_name}' away from readers ({reason}), "
            "and the decision is not about that row."
        )
    # A row that is let in can replace its whole group. No batch can be held for that, so the decision is refused.
    if groups := [hold for hold in publication.losses if hold.code == "group"]:
        raise UsageError(groups[0].sentence)


def _leaving(publication: Publication) -> Rows:
    leaving: Rows = {}
    for each in publication.moved:
        if each.what == "left" and each.rows is not None:
            leaving.setdefault((each.batch, each.table), set()).update(each.rows.to_pylist())
    return leaving


def _refuse_if_they_would_leave_anyway(before: Timeline, leaving: Rows) -> None:
    """The declaration or healthpipe has changed since. Applying that is not for a decision."""
    for edition in (edition for name, edition in before.shown.items() if any(name == batch for batch, _ in leaving)):
        anyway: Rows = {}
        with suppress(HealthpipeError):
            anyway = _leaving(examine(before.with_edition(judged_again(before, edition)[0]), before=before.editions))
        for (batch, table), rows in anyway.items():
            if lost := len(rows & leaving.get((batch, table), set())):
                raise UsageError(
                    f"The rules have changed since batch '{batch}' was published, and by today's it loses "
                    f"{counted(lost, 'row')} of {table}, whatever is decided",
                    Remedy("run_first", value=command("apply", before.source.name, "--home", before.home.root)),
                )


def _strangers(after: Timeline, leaving: Rows, decided: set[str]) -> Iterator[tuple[str, str, str, str]]:
    """Rows that refer to a row which is taken out go with it."""
    findings = {(b, t): findings_in(after.home, after.edition(b), t, rows) for (b, t), rows in leaving.items()}
    subjects = {(*at, f["row_number"]) for at, found in findings.items() for f in found if f["decision_id"] in decided}
    references = {(t.name, rule.id) for t in after.source.tables for rule in t.rules if isinstance(rule, References)}
    for (batch, table), found in findings.items():
        for reason in (finding for finding in found if finding["is_reason"]):
            follows = bool(subjects) and (table, reason["rule"]) in references
            if (batch, table, reason["row_number"]) not in subjects and not follows:
                yield batch, table, own_row(reason), reason["message"]
