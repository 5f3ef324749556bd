"""What a bulk export says about itself, in its manifest and its error files. No sentence quotes the server."""

import json
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from pipeline.messages import counted, some

OUTCOME = "OperationOutcome"
Texts = Mapping[int, Sequence[str]]
"""By the file's place in the delivery, its JSON values of one kind."""


def faults_reported(names: Sequence[str], others: Texts, outcomes: Texts, read: Counter[str]) -> dict[int, str]:
    """Returns, by file, the faults that an export reports of itself.

    `others` are the values that are no resources, and `read` counts the resources of each type.
    """
    faults = {}
    for source, texts in outcomes.items():
        if errors := sum(map(_errors_in, texts)):
            faults[source] = (
                f"{names[source]} reports {counted(errors, 'error')}, so the export is not whole; "
                "read that file, and ask for the export again."
            )
    for source, texts in others.items():
        if short := [each for text in texts for each in _shortfalls(json.loads(text), read, outcomes)]:
            faults[source] = f"{names[source]} lists {some(short, '; ')}; ask for the whole export."
    return faults


def _errors_in(outcome: str) -> int:
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        return sum(issue.get("severity") not in ("warning", "information") for issue in json.loads(outcome)["issue"])
    return 1


def _shortfalls(manifest: Any, read: Counter[str], outcomes: Collection[int]) -> Iterator[str]:
    if not isinstance(manifest, dict) or "transactionTime" not in manifest:
        return
    promised = Counter[str]()
    for file in _files(manifest, "output"):
        if isinstance(type := file.get("type"), str) and type.isascii() and type.isalpha():
            promised[type[:40]] += count if isinstance(count := file.get("count"), int) else 1
    for type, count in promised.items():
        if read[type] < count:
            yield f"at least {count:,} of type {type}, and {read[type]:,} came"
    if (
        any(file.get("count") != 0 for file in (*_files(manifest, "error"), *_files(manifest, "outcome")))
        and not outcomes
    ):
        yield "a file of errors, which did not come"


def _files(manifest: Mapping[str, Any], key: str) -> list[Mapping[str, Any]]:
    listed = manifest.get(key)
    return [each for each in listed if isinstance(each, dict)] if isinstance(listed, list) else []
