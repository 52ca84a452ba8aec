"""A tiny real training for each front end.

Each module has `train(fail=False, ...)`, which is deterministic and returns what it learnt, and
`LOSS` and `STEPS`: a key that it logs, and where. `MODELS` is how many models it logs. With
`LOGS_MODEL_ON_REQUEST`, a training that fails leaves none. `SECTIONS` are the prefixes of the
keys that it gains with every observer on.

One whose scores can be set has `train_to(scores, checkpoint=None)`, which evaluates once for each
and logs it as `SCORE`, the higher the better. `checkpoint` is the folder to resume from, if it has
`RESUMES`. `BEST_OPTIONS` make its model get the best weights.
"""
