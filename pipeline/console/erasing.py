"""Erasing a person. The first form only finds them; the form on that answer carries it out."""

from starlette.responses import Response

from pipeline.batches.publishing.changes import in_words
from pipeline.console.visit import Visit
from pipeline.erasure import erase, look_for
from pipeline.errors import UsageError
from pipeline.hashing import digest


def erase_person(visit: Visit) -> Response:
    preview = look_for(visit.home, visit["source"], visit["key"])
    # Somebody else may have delivered or erased since the person looked.
    if visit["foreseen"] != (mark := digest(preview.receipt.rows, [vars(each) for each in preview.records])):
        visit.log_look("person to erase", visit["source"])
        return visit.page("erase", preview=preview, source=visit["source"], key=visit["key"], foreseen=mark)
    if not visit["sure"]:
        raise UsageError("Nobody is erased. Go back, and tick the box if you are sure.")
    signature = visit.signature
    receipt = erase(visit.home, visit["source"], visit["key"], signature.who, signature.why, visit.say)
    return visit.page("erased", found=receipt, changes=list(map(in_words, receipt.changes)))
