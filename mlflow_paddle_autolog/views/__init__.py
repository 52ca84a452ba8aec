"""Tables and curves of a run. Only `history` and `live` import MLflow."""
