from mlflow_paddle_autolog.tracking import deferred


def test_a_fast_loop_holds_a_bounded_number_of_points_and_keeps_their_order(monkeypatch):
    monkeypatch.setattr(deferred, "SECONDS_HELD", 60)
    held, logged = deferred.Deferred(), []
    for step in range(10_500):
        held.add(lambda step, time: logged.append(step), step)
        assert step - len(logged) < deferred.MOST_HELD
    held.flush()
    assert logged == list(range(10_500))
