"""Whether a source is overdue. It reads the one setting itself, so that `status` need not import the rest."""

from datetime import datetime, timedelta

from pipeline.store.disk.files import now
from pipeline.store.disk.home import Home
from pipeline.store.lake.published import read_shown


def overdue(home: Home, source: str) -> str | None:
    """A sentence, if what readers see was delivered longer ago than `due_every_days`."""
    settings = home.settings()
    own = settings.get(source)
    days = (own if isinstance(own, dict) and "due_every_days" in own else settings).get("due_every_days")
    if not isinstance(days, int | float) or days <= 0 or not (current := read_shown(home, source)):
        return None
    newest = current[-1]
    manifests = (newest.manifest_of(home, step) for step in newest.steps if step.startswith("read."))
    delivered = max((manifest.finished_at for manifest in manifests if manifest), default=newest.arrived)
    if datetime.fromisoformat(now()) - datetime.fromisoformat(delivered) <= timedelta(days):
        return None
    return (
        f"Source {source} is stale: a delivery is due every {days:g} days, and the last one published, "
        f"batch {newest.batch}, came on {delivered[:16].replace('T', ' at ')} UTC."
    )
