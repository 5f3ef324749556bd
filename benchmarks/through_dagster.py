"""Runs a delivery as the source's Dagster job, as the inbox and the UI do. Usage: SOURCE PATH AS_OF HOME"""

import gc
import sys
from datetime import date
from pathlib import Path

if __name__ == "__main__":
    gc.set_threshold(100_000, 50, 100)  # As the command line does.

    from pipeline.commands.deliveries import run_delivery
    from pipeline.orchestration.launch import launch
    from pipeline.store.home import Home

    source, path, as_of, home = sys.argv[1:]
    outcome = run_delivery(Home(Path(home)), source, Path(path), as_of=date.fromisoformat(as_of), carry_out=launch)
    gc.freeze()
    sys.exit(outcome["status"] != "published")
