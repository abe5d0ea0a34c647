# HEADWATER_PROJECT=path/to/project dagster dev
load_from:
  - python_module:
      module_name: headwater.orchestration.definitions
      location_name: headwater
