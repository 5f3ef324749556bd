"""One source's definitions on a real instance, and what the UI would show of them."""

from contextlib import ExitStack

import dagster as dg

from pipeline.orchestration.definitions import definitions_for
from pipeline.orchestration.keys import partitions
from pipeline.orchestration.serving import prepare_instance


def open_instance(home):
    """The home's own, without the four helper processes that capture a run's output."""
    no_capture = {"module": "dagster._core.storage.noop_compute_log_manager", "class": "NoOpComputeLogManager"}
    return dg.DagsterInstance.local_temp(str(prepare_instance(home)), {"compute_logs": no_capture})


class Dagster(ExitStack):
    def __init__(self, bench, source, *, stored=False):
        """Unless it is `stored` in the home, the instance is in memory, which is quicker."""
        super().__init__()
        self.source, self.definitions = source, definitions_for(bench.home, [source])
        self.cursor, self.run_keys = None, set()
        self.instance = self.enter_context(open_instance(bench.home) if stored else dg.DagsterInstance.ephemeral())
        self.enter_context(dg.partition_loading_context(dynamic_partitions_store=self.instance))
        self.checks = {
            f"{key.asset_key.path[2]} {key.name}": key
            for key in self.definitions.resolve_asset_graph().asset_check_keys
            if key.asset_key.path[1] not in ("raw", "quarantine")
        }

    def key(self, asset):
        return dg.AssetKey([self.source.name, *asset.split(".")])

    def run(self, batch, *assets, job=None, tags=None):
        self.instance.add_dynamic_partitions(f"{self.source.name}_batches", [batch])
        return self.definitions.resolve_job_def(job or f"{self.source.name}_job").execute_in_process(
            instance=self.instance,
            partition_key=batch,
            asset_selection=list(map(self.key, assets)) or None,
            tags=tags,
            raise_on_error=False,
        )

    def decide(self, job, **given):
        config = {"ops": {f"decide_{job}": {"config": {"source": self.source.name, "who": "op", "why": ""} | given}}}
        return self.definitions.resolve_job_def(job).execute_in_process(config, self.instance, raise_on_error=False)

    def sense(self):
        """One tick of the inbox sensor, without the requests whose keys the daemon would know."""
        context = dg.build_sensor_context(instance=self.instance, definitions=self.definitions, cursor=self.cursor)
        tick = self.definitions.resolve_sensor_def(f"{self.source.name}_inbox").evaluate_tick(context)
        self.cursor, self.skip_message = tick.cursor, tick.skip_message
        requests = [request for request in tick.run_requests if request.run_key not in self.run_keys]
        self.run_keys |= {request.run_key for request in requests if request.run_key}
        return requests

    def tick(self):
        """Runs what the sensor asks for until it is quiet, and returns the results of the batches' runs."""
        results = []
        for _ in range(20):
            if not (requests := self.sense()):
                return results
            results += [self.run(r.partition_key, tags=r.tags) for r in requests if r.partition_key]
            # The checks that were asked for beside a batch are asked for again after it.
            if all(not request.partition_key for request in requests):
                self.run_checks(*requests)
        raise AssertionError("The sensor never comes to rest.")

    def run_checks(self, request):
        job = self.definitions.resolve_job_def(request.job_name)
        job = job.get_subset(asset_selection=set(), asset_check_selection=set(request.asset_check_keys))
        job.execute_in_process(instance=self.instance)

    def said(self, check):
        """None where the UI says "Not evaluated", or "Execution failed" in red."""
        key = self.checks[check]
        record = self.instance.event_log_storage.get_latest_asset_check_execution_by_key([key]).get(key)
        if not record or record.status.name == "PLANNED":
            return None
        made = self.instance.fetch_materializations(key.asset_key, limit=1).records
        target = record.evaluation.target_materialization_data
        return record.evaluation if not made or (target and target.storage_id == made[0].storage_id) else None

    def colours(self):
        """Of the checks that have ever been planned, and are not green."""
        storage, found = self.instance.event_log_storage, {}
        for check, key in self.checks.items():
            if storage.get_latest_asset_check_execution_by_key([key]) and not (
                (said := self.said(check)) and said.passed
            ):
                found[check] = {"ERROR": "red", "WARN": "amber"}[said.severity.name] if said else "no result"
        return found

    def queue(self, request):
        """A run as the daemon would make it, which has not started."""
        tags = request.tags | {"dagster/partition": request.partition_key}
        return self.instance.add_run(dg.DagsterRun(f"{self.source.name}_job", tags=tags))

    def row_counts(self, asset):
        """What the asset's page leads with, and the count of the batch that was materialised last."""
        made = self.instance.fetch_materializations(self.key(asset), limit=1).records[0]
        since = dg.AssetRecordsFilter(self.key(asset), after_storage_id=made.storage_id)
        (observed,) = self.instance.fetch_observations(since, limit=1).records
        shown = observed.asset_observation.metadata | made.asset_materialization.metadata
        return shown["dagster/row_count"].value, shown["rows in this batch"].value

    def partitions(self, asset="audit.published"):
        names = self.instance.get_dynamic_partitions(f"{self.source.name}_batches")
        statuses = self.instance.get_status_by_partition(self.key(asset), names, partitions(self.source)) or {}
        return {name: status and status.name for name, status in statuses.items()}


def failure_of(result):
    (event,) = (event for event in result.all_events if event.event_type_value == "STEP_FAILURE")
    return event.event_specific_data
