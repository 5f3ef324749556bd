"""Runs a delivery as the source's Dagster job, as the inbox and the UI do. Usage: SOURCE PATH AS_OF HOME"""

import gc
import sys
from datetime import date
from pathlib import Path

if __name__ == "__main__":
    gc.set_threshold(100_000, 50, 100)  # As the command line does.

    import dagster as dg

    from pipeline.batches.arrival.requests import Request
    from pipeline.orchestration.definitions import definitions_for
    from pipeline.orchestration.serving import prepare_instance
    from pipeline.running.deliveries import name_and_check
    from pipeline.sources import find_source
    from pipeline.store.disk.home import Home

    name, path, as_of, home = sys.argv[1], Path(sys.argv[2]), date.fromisoformat(sys.argv[3]), Home(Path(sys.argv[4]))
    source = find_source(home, name)
    name_and_check(home, source, Request(path.name, path, as_of), named=False)
    with dg.DagsterInstance.from_config(str(prepare_instance(home))) as instance:
        instance.add_dynamic_partitions(f"{name}_batches", [path.name])
        job = definitions_for(home, [source]).resolve_job_def(f"{name}_job")
        job.execute_in_process(instance=instance, partition_key=path.name)
    gc.freeze()
