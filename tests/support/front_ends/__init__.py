"""A tiny real training for each front end.

Each module has `train(fail=False, ...)`, which is deterministic and returns what it learnt, and
`LOSS` and `STEPS`: a key that it logs, and where.
"""
