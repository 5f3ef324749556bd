"""Turns a source into Dagster assets, checks, jobs, a sensor and a schedule."""

import warnings

from dagster import BetaWarning, PreviewWarning

# They are about features that the pinned Dagster release is tested with, and no user can act on them.
warnings.filterwarnings("ignore", category=PreviewWarning)
warnings.filterwarnings("ignore", category=BetaWarning)
