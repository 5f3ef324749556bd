"""Dagster's entry point."""

from pipeline.orchestration.definitions import definitions_for
from pipeline.store.disk.home import Home

defs = definitions_for(Home.locate())
