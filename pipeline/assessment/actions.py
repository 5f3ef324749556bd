"""Where each action is taken: its words, its command, its Dagster job and its page in the console."""

from urllib.parse import quote

from pipeline.assessment import Assessment
from pipeline.messages import text
from pipeline.model.facts.problems import Action
from pipeline.store.disk.home import Home
from pipeline.store.lake.batches import Batch


def words_for(action: Action, batch: Batch, part: str = "label") -> str:
    """Returns an action's label, button or job, as `part` says. Not every action has the last two."""
    return text("action", action, part, {"source": batch.source})


def arguments_for(action: Action, assessment: Assessment, home: Home | None = None) -> list[str]:
    """Returns the arguments of the `healthpipe` command that takes an action. Without the home, they name no folder."""
    batch = assessment.batch
    if action in (Action.RERUN, Action.RENAME):
        name = batch.name if action is Action.RERUN else f"{batch.name}-{batch.delivery_signature[:6]}"
        words = ["run", batch.source, str(home.root / batch.path) if home else "DELIVERY", "--batch", name]
        words += [word for pair in batch.overrides.items() for word in ("--set", "=".join(pair))] if home else []
        words += ["--as-of", batch.as_of] if batch.as_of_given and action is Action.RERUN else []
        words += ["--force"] if any(hold.code in ("ledger", "unbalanced") for hold in batch.holds) else []
    elif action is Action.RESTORE and assessment.undone_by:
        words = ["reverse", assessment.undone_by.id]
    else:
        words = ["undo" if action in (Action.DROP, Action.UNDO) else "accept", batch.source, batch.name]
    return [*words, "--home", str(home.root)] if home else words


def batch_address(source: str, batch: str) -> str:
    return f"/batch/{source}/{quote(batch, safe='')}"
