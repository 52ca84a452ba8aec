"""`paddle.Model`, Paddle's high-level API."""
