"""Turns a source into Dagster assets, checks, jobs, a sensor and a schedule.

Whatever Dagster shows comes from a run that ran. So for a batch that was made or changed without it, the inbox sensor
asks for a run (`requesting`) whose ops only report the stored steps (`stored`).

Assets are partitioned by batch, and checks are not: the UI calls a partitioned check failed for as long as any
partition has failed it. What readers see of a table is known only after publishing, and changes with an undo, so a run
of the checks observes it. Runs use the in-process executor, since a process per step costs seconds.
"""

import warnings

from dagster import BetaWarning, PreviewWarning

# They are about features that the pinned Dagster release is tested with, and no user can act on them.
warnings.filterwarnings("ignore", category=PreviewWarning)
warnings.filterwarnings("ignore", category=BetaWarning)
