from mlflow_paddle_autolog.training import deferred


def test_a_fast_loop_holds_a_bounded_number_of_points_and_keeps_their_order(monkeypatch):
    monkeypatch.setattr(deferred, "SECONDS_HELD", 60)
    logged = []
    held = deferred.Deferred(logged.append, lambda: None)
    for step in range(10_500):
        held.add(step)
        assert step - len(logged) < deferred.MOST_HELD
    held.flush()
    assert logged == list(range(10_500))
