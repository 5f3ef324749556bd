"""Decisions. A page's form first asks what one would do; the form on that answer carries it out."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from starlette.responses import Response

from pipeline.assessment.actions import batch_address
from pipeline.batches.publishing.changes import Change, in_words
from pipeline.console.access import DECIDE_FOR_ALL
from pipeline.console.visit import Visit, address_of
from pipeline.deciding.batches import accept_batch, reverse_decision, undo_batch
from pipeline.deciding.people import people_in_change
from pipeline.deciding.recording import Result, Signature
from pipeline.deciding.reviews import settle_reviews
from pipeline.deciding.rows import release_row
from pipeline.errors import UsageError
from pipeline.hashing import digest

CHANGES_NAMED = 8
PEOPLE_NAMED = 10


class ShownChange(NamedTuple):
    sentence: str
    people: list[tuple[str, str]]
    more: int


def accept(visit: Visit) -> Response:
    return decided_after_a_preview(
        visit, "Accept this batch", lambda by: accept_batch(visit.home, visit["source"], visit["batch"], by)
    )


def undo(visit: Visit) -> Response:
    return decided_after_a_preview(
        visit, "Undo this batch", lambda by: undo_batch(visit.home, visit["source"], visit["batch"], by)
    )


def release(visit: Visit) -> Response:
    with visit.batch() as view:
        changed = visit.corrections(view)
    if visit["preview"] == "corrected" and not changed:
        raise UsageError("No value was changed. Go back, and correct the red value or choose to overrule the rule.")
    if visit["preview"] == "overruled" and changed:
        raise UsageError("You changed a value, so no rule need be overruled. Go back, and check your corrections.")
    place = (visit.home, visit["source"], visit["batch"], visit["table"], visit.number("row"))
    action = "Release the corrected row" if changed else "Overrule the rule and release the row"
    visit.log_look("quarantined row")
    return decided_after_a_preview(visit, action, lambda by: release_row(*place, changed, by))


def settle(visit: Visit) -> Response:
    verdict, _, keep = visit["verdict"].partition(" ")
    return decided_after_a_preview(
        visit,
        "Keep no new copy" if keep == "none" else "Keep only that row",
        lambda by: settle_reviews(visit.home, [visit["review"]], verdict, keep, by),
        asks=verdict == "keep",
    )


def reverse(visit: Visit) -> Response:
    return decided_after_a_preview(
        visit, "Reverse this decision", lambda by: reverse_decision(visit.home, visit["decision"], by)
    )


def decided_after_a_preview(
    visit: Visit, action: str, decide: Callable[[Signature], Result], *, asks: bool = True, subject: str = ""
) -> Response:
    """Shows what a decision would do, and makes it once that is confirmed.

    `subject` is a hash of the rows that are meant, so that the decision is about those that were shown.
    """
    if asks and (visit["preview"] or visit["foreseen"]):
        foreseen = decide(replace(visit.signature, dry_run=True))
        # Somebody else may have decided or delivered since the person looked.
        if visit["foreseen"] != (mark := digest(foreseen.status, foreseen.changes, foreseen.complete, subject)):
            return visit.page(
                "confirm",
                action=action,
                result=foreseen,
                changes=changes_in_words(visit, foreseen.changes, expected=True),
                has_moved=bool(visit["foreseen"]),
                fields={key: visit[key] for key in visit.form if key not in ("preview", "once")} | {"foreseen": mark},
                address=address_of(visit.request),
                back=visit.list_of_findings,
                here=batch_address(foreseen.source, foreseen.batch),
            )
    result = decide(visit.signature)
    return visit.page(
        "decided",
        result=result,
        changes=changes_in_words(visit, result.changes),
        here=batch_address(result.source, result.batch),
        back=visit.list_of_findings,
        same=visit["review"] if visit["verdict"] == "same" else "",
    )


def changes_in_words(
    visit: Visit, changes: Sequence[Change], *, expected: bool = False, numbered: bool = True
) -> list[ShownChange]:
    """Words each change for a page. A steward who may see every sender's rows is also told whom it is about."""
    own, shown = [change for change in changes if visit.account.sees(change["source"])], []
    for at, change in enumerate(own):
        is_named = at < CHANGES_NAMED and DECIDE_FOR_ALL.is_met_by(visit.account)
        people = people_in_change(visit.home, change, PEOPLE_NAMED) if is_named else []
        shown.append(
            ShownChange(
                in_words(change if numbered else change | {"rows": []}, expected=expected),
                people,
                change["count"] - len(people),
            )
        )
    for source in dict.fromkeys(change["source"] for change, each in zip(own, shown, strict=True) if each.people):
        visit.log_look("rows that a decision moves", source)
    return (
        [*shown, ShownChange("Rows of another source change with them.", [], 0)] if len(own) < len(changes) else shown
    )
