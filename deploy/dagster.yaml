# The Dagster instance of a cluster. Copy it into DAGSTER_HOME on every machine.
# The URL starts postgresql+psycopg2://, since dagster-postgres fails on psycopg 3.
storage:
  postgres:
    postgres_url: {env: HEALTHPIPE_POSTGRES_URL}

# A whole run goes to one worker, which spares a process per step.
run_launcher:
  module: dagster_celery.launcher
  class: CeleryRunLauncher
  config:
    broker: {env: HEALTHPIPE_REDIS_URL}
    backend: {env: HEALTHPIPE_REDIS_URL}

run_coordinator:
  module: dagster.core.run_coordinator
  class: QueuedRunCoordinator
  config:
    max_concurrent_runs: {env: HEALTHPIPE_RUNS_AT_ONCE}
    dequeue_interval_seconds: 1

# A run whose worker died is tried again. A held or failed batch is not.
run_retries:
  enabled: true
  max_retries: 2
  retry_on_asset_or_op_failure: false

# A run may wait long in the broker while workers are down.
run_monitoring:
  enabled: true
  start_timeout_seconds: 21600
  max_resume_run_attempts: 0

# A unit's own output could hold patient data, and the event log has the rest.
compute_logs:
  module: dagster._core.storage.noop_compute_log_manager
  class: NoOpComputeLogManager

telemetry:
  enabled: false
nux:
  enabled: false
retention:
  sensor:
    purge_after_days:
      skipped: 7

# Otherwise every event of a run is printed by its worker as well.
python_logs:
  python_log_level: INFO
