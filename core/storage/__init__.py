"""Files on disk: the object store, the cache and MLflow's artifacts."""
