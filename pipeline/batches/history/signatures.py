"""How the nightly run knows that a batch would end as it did before."""

from contextlib import suppress

from pipeline.batches.building.terms import Keep, basis_of
from pipeline.batches.history.timeline import Timeline
from pipeline.engine.merge_plan import plan_of
from pipeline.engine.steps.build import parameters_of
from pipeline.engine.steps.fingerprints import whole_recipe
from pipeline.errors import HealthpipeError
from pipeline.hashing import digest
from pipeline.model.settings.resolving import configure
from pipeline.store.lake.batches import Batch


def recipe_signature(timeline: Timeline, batch: Batch) -> str:
    """Returns a hash that changes whenever settings, rules or decisions could make a delivery end differently."""
    source, settings = configure(timeline.source, timeline.home.root, timeline.home.settings(), batch.overrides)
    recipe = whole_recipe(plan_of(source, settings.mode), settings, parameters_of(settings, batch))
    bearing = timeline.bearing_on(batch)
    return digest(recipe, [d.id for d in bearing], [d.id for d in timeline.decisions.in_force if d.batch == batch.name])


def keep_up_to_date(batch: Batch, was: Batch, before: Timeline, after: Timeline) -> None:
    """Spares the nightly run from redoing what a decision has just done to a batch."""
    with suppress(HealthpipeError):  # A batch whose settings are wrong can still be undone.
        up_to_date = was.recipe_signature == recipe_signature(before, was)
        if up_to_date and not basis_of(before.home, before.source, batch, Keep.ALL).outdated:
            batch.recipe_signature = recipe_signature(after, batch)
