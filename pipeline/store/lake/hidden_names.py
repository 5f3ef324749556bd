"""The name of a file or sheet is a delivered value. One that cannot be shown goes by its number."""

import json
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from html import escape
from pathlib import Path

from pipeline.model.facts.files import FileFacts
from pipeline.model.facts.steps import parts_seen
from pipeline.model.privacy.plain_names import is_plain
from pipeline.model.privacy.rewording import Value, replacing_words, reworded
from pipeline.store.disk.home import Home
from pipeline.store.lake.batches import Batch

Hide = Callable[[str], str]
_TEXT = re.compile(r'(?<=>)[^<]+|(?<= title=")[^"]+')


def names_to_hide(
    batch: str, files: Iterable[str], read: Sequence[FileFacts], known: Collection[str], sheets: Iterable[str] = ()
) -> dict[str, str]:
    """Returns a label for each name of a file or sheet that could be a person's.

    `files` are all of the delivery's, and `read` says what is known of them so far.
    """
    parts = [part for file in read for part in parts_seen(file)]
    public = {name for file in read for name in file.get("public_names", ())}
    own_sheets = (str(part["sheet"]) for part in parts if part["sheet"] and not part.get("is_inner"))
    numbered = {
        name: f"{label} {number}"
        for label, names in (("number", {*sheets, *own_sheets}), ("file", {*files, *(p["file"] for p in parts)}))
        for number, name in enumerate(sorted(names), 1)
    }

    def may_be_shown(name: str) -> bool:
        # The batch is named after a file only if that name could be shown.
        return name in public or is_plain(name, known) or bool(re.fullmatch(rf"{re.escape(batch)}(\.\w+){{1,2}}", name))

    return {name: label for name, label in numbered.items() if not may_be_shown(name)}


def labels_in(home: Home, source: str, batch: Batch | None = None) -> dict[str, str]:
    """Returns the labels of hidden names, for text that is about this batch and may mention the others."""
    labels: dict[str, str] = {}
    for path in sorted((home.lake / source).glob("batches/*/batch.json")):
        with suppress(OSError, ValueError):
            if (name := path.parent.name) != (batch and batch.name):
                stored = _stored_in(path, (stat := path.stat()).st_ino, stat.st_mtime_ns)
                labels |= {hidden: f"{label} of batch {name}" for hidden, label in stored.items()}
    return labels | (batch.hidden_names if batch else {})


@lru_cache(4096)
def _stored_in(path: Path, *stamp: int) -> dict[str, str]:
    """A run asks for every batch's many times."""
    return dict(json.loads(path.read_bytes()).get("hidden_names", {}))


def hiding(home: Home, source: str, batch: Batch | None = None) -> Hide:
    return replacing_words(labels_in(home, source, batch), any_case=False)


def masked(value: Value, hide: Hide) -> Value:
    """Masks each text in a record. Its keys are healthpipe's own words, and stay."""
    return reworded(value, hide, keys=False)


def hiding_in_pages(home: Home, source: str, batch: Batch | None = None) -> Hide:
    """Returns a function that masks the names of files in a page's text, and leaves its tags and style alone."""
    labels = labels_in(home, source, batch)
    hide = replacing_words({_as_html(name): _as_html(label) for name, label in labels.items()}, any_case=False)

    def change(page: str) -> str:
        head, end, body = page.rpartition("</style>")
        return head + end + _TEXT.sub(lambda found: hide(found[0]), body)

    return change if labels else hide


def _as_html(text: str) -> str:
    return escape(text).replace("&#x27;", "&#39;").replace("&quot;", "&#34;")
