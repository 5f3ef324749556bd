"""What the process from which tests fork has imported already."""

import gc
from contextlib import suppress
from importlib import import_module

SLOW_TO_IMPORT = [
    "pipeline.cli",
    "pipeline.running.deliveries",
    "pipeline.orchestration.definitions",
    "pipeline.signals",
    "pipeline.tracing.records",
    "pipeline.upkeep.repair",
    "pipeline.sources.ehr",
    "pipeline_tests.faults.killing",
    "chardet",
    "dagster._core.storage.legacy_storage",
    "openpyxl",
    "pandera.pandas",
    "pandera.backends.pandas.builtin_checks",
    "pandera.backends.pandas.container",
    "splink",
    "sqlglot.dialects.duckdb",
    "xlsxwriter",
]

gc.disable()
for module in SLOW_TO_IMPORT:
    with suppress(ImportError):  # A fork imports what it still lacks.
        import_module(module)
gc.freeze()  # Or a fork would copy every page of these objects when it first collects garbage.
gc.enable()
