telemetry:
  enabled: false
# No form that asks for an email address.
nux:
  enabled: false
# Raw output is not kept: a library may print a row.
compute_logs:
  module: dagster._core.storage.noop_compute_log_manager
  class: NoOpComputeLogManager
# Runs start at once, and wait their turn at the project's lock.
run_coordinator:
  module: dagster.core.run_coordinator
  class: DefaultRunCoordinator
