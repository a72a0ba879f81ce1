"""MLflow runs and model URIs. No other package imports MLflow."""
