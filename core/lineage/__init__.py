"""Which rows reached which model, which models are released, and the record in MLflow."""
