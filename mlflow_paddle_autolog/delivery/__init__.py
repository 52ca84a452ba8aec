"""The queueing client: a journal on disk and what sends it. Knows nothing of Paddle."""
