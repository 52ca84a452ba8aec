"""PaddleTS, whose models have a `fit` of their own."""
