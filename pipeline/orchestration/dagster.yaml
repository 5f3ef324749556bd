# Dagster's instance settings. healthpipe replaces this file only as long as nobody has edited it.
telemetry:
  enabled: false
nux:
  enabled: false
# Otherwise every event of a run is printed in the terminal as well.
python_logs:
  python_log_level: INFO
concurrency:
  runs:
    max_concurrent_runs: 4
run_monitoring:
  enabled: true
  start_timeout_seconds: 600
retention:
  sensor:
    purge_after_days:
      skipped: 7
