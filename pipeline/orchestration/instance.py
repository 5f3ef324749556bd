"""The Dagster instance that the command line and the UI share."""

from contextlib import suppress
from importlib.resources import files
from pathlib import Path

import dagster as dg
import yaml

from pipeline.store.files import replacing
from pipeline.store.home import Home
from pipeline.store.locks import locked


def prepare_instance(home: Home) -> Path:
    folder = home.dagster_folder()
    if not (settings := folder / "dagster.yaml").exists():
        with replacing(settings) as draft:
            draft.write_bytes((files("pipeline.orchestration") / "dagster.yaml").read_bytes())
    return folder


def turn_telemetry_off(folder: Path) -> bool:
    """Dagster's default is on, and its UI reads only the file. Returns whether the file was changed."""
    path = folder / "dagster.yaml"
    before = path.read_text(encoding="utf-8")
    after = f"{before}\n# Added by healthpipe.\ntelemetry:\n  enabled: false\n"
    with suppress(OSError, yaml.YAMLError):
        if "telemetry" not in (yaml.safe_load(before) or {}) and yaml.safe_load(after):
            path.write_text(after, encoding="utf-8")
            return True
    return False


def open_instance(home: Home) -> dg.DagsterInstance:
    # Capturing logs starts four helper processes, and the terminal has the output already.
    no_capture = {"module": "dagster._core.storage.noop_compute_log_manager", "class": "NoOpComputeLogManager"}
    overrides = {"compute_logs": no_capture, "telemetry": {"enabled": False}}
    # Two first runs at once would both create the tables.
    with locked(home, "instance"):
        instance = dg.DagsterInstance.local_temp(str(prepare_instance(home)), overrides)
        instance.get_runs_count()
        instance.has_asset_key(dg.AssetKey("any"))
    return instance
