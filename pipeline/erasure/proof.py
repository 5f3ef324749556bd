"""What must hold before an erasure is recorded: the person's rows go, and nobody else's rows move."""

from collections.abc import Iterator

from pipeline.batches.history.rebuilding import Rebuilt
from pipeline.batches.publishing.changes import Moved
from pipeline.batches.publishing.publication import Publication
from pipeline.erasure.plan import Share
from pipeline.errors import StepError
from pipeline.messages import some
from pipeline.model.facts.places import number_of
from pipeline.store.lake.batches import finished_steps

_WHAT_TO_DO = {
    "entered": "would be published in their place. Correct it, or settle its review, first",
    "left": "would be lost with them. If it needs their id, declare its reference with allow_blank=True",
    "changed": "would change with them. Correct it first, or mend the rule that makes it depend on their row",
}


def prove_that_they_go(made: Rebuilt, share: Share) -> None:
    """The search and the marks find the person's rows in two different ways, and must agree."""
    for record in made.records:
        for read in (step for step in finished_steps(made.timeline.home, record).values() if step.kind == "read"):
            table = read.step.removeprefix("read.")
            if missed := set(share.numbers.get(f"{record.name}/{table}", ())).difference(read.file.get("erased", ())):
                raise StepError(f"Row {number_of(min(missed))} of {table} in batch '{record.name}' would have stayed.")


def prove_that_others_stay(publication: Publication, share: Share) -> None:
    """No row of a delivered table enters, and those that leave or change are the person's, or name them."""
    if unbalanced := [hold.sentence for hold in publication.holds if not hold.acceptable]:
        raise StepError(" ".join(unbalanced))
    for moved in (each for each in publication.moved if "." not in each.table):
        if strangers := [str(number_of(row)) for row in _strangers(moved, share)] or moved.rows is None:
            rows = f"Row {some(strangers)}" if isinstance(strangers, list) else "Every row"
            raise StepError(
                f"{rows} of {moved.table} in batch '{moved.batch}' of {share.decision.source} is somebody else's, and "
                f"{_WHAT_TO_DO[moved.what]}. If the source's rules have changed, run `healthpipe apply` first."
            )


def _strangers(moved: Moved, share: Share) -> Iterator[int]:
    if moved.rows is None or moved.keys is None:
        return
    place = f"{moved.batch}/{moved.table}"
    # A record whose id is made from a cell that is emptied leaves, and enters under its new id.
    allowed = {*share.naming_them.get(place, ()), *(share.published.get(place, ()) if moved.what != "entered" else ())}
    # A later version of a record may have kept the cell of an earlier one.
    records = share.records_naming_them.get(moved.table, ()) if moved.what != "entered" else ()
    for row, key in zip(moved.rows.to_pylist(), moved.keys.to_pylist(), strict=True):
        if row not in allowed and key not in records:
            yield row
