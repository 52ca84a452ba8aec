"""Which run a training goes to, and how it writes there. Knows nothing of Paddle."""
