"""Takes a journal's operations to a store, exactly once. Knows nothing of Paddle."""
