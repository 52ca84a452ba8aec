"""The recorder that every front end feeds: run life cycle, keys, params, axes, checkpoints."""
