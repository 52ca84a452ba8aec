"""Whatever a network is made of, another process answers as it does, or has no model to ask."""

import multiprocessing
import random
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

import awkward
import mlflow
import numpy as np
import pytest
from mlflow.exceptions import MlflowException
from saved_models import kind, served_or_refusal
from training import fit, floats, live, prepared, table

from mlflow_paddle_autolog.model import live as live_network


@pytest.mark.long
def test_networks_of_awkward_parts(request, store, monkeypatch, swallowed):
    outcomes, x = Counter(), floats(9, 4, seed=5)
    awkward.patch(monkeypatch)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as server:
        for seed in range(request.config.getoption("--networks")):
            choose = random.Random(seed)
            parts, can_fork = choose.sample(awkward.PARTS, choose.randint(1, 3)), seed % 4 > 0
            monkeypatch.setattr(
                live_network, "other_threads_are_quiet", lambda answer=can_fork: answer
            )
            mlflow.paddle.autolog(silent=True, log_evaluation_report=False)
            evaluated = choose.choice([None, table(8, seed=1)])
            model = fit(prepared(awkward.network_of(*parts)), table(24), evaluated, epochs=1)
            logged = store.models()[-1]
            case = seed, [part.__name__ for part in parts]
            if logged.status != "READY":
                needs_live = {
                    *awkward.MISCOPIED,
                    awkward.OverASetOfTwo,
                    awkward.WithPatchedFunction,
                }
                assert needs_live & set(parts), case
                assert not can_fork or set(awkward.UNTRACEABLE) & set(parts), case
                assert isinstance(swallowed.pop(), MlflowException), case
                outcomes["not READY"] += 1
                continue
            folder = mlflow.artifacts.download_artifacts(logged.model_uri, dst_path=str(seed))
            found = server.submit(served_or_refusal, folder, x).result()
            if isinstance(found, str):  # the exporter had the same order by chance
                assert awkward.OverASetOfTwo in parts and "answers otherwise here" in found, case
                outcomes["pickle that refuses to load"] += 1
            else:
                np.testing.assert_allclose(found, live(model, x), 1e-3, 1e-4, err_msg=str(case))
                outcomes[f"right {kind(folder)}"] += 1
    print(dict(outcomes))
    assert outcomes.keys() >= {"right graph", "right pickle", "not READY"}
