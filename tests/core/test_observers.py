import mlflow
from training import fit, on, table

from mlflow_paddle_autolog.training import (
    Completed,
    Ended,
    Ending,
    EpochEnded,
    Evaluated,
    StepEnded,
    Training,
)


def listen(events):
    for kind in (StepEnded, EpochEnded, Evaluated, Completed, Ending, Ended):
        Training.current().events.subscribe(kind, events.append, "a test")


def test_the_events_of_a_second_fit_have_the_runs_numbers(store):
    mlflow.paddle.autolog(log_models=False)
    events = []
    with mlflow.start_run():
        fit()
        listening = on(train_begin=lambda logs: listen(events))
        fit(data=table(8), eval_data=table(4), epochs=1, callbacks=listening)
    first, second, evaluated, epoch, *rest = events
    assert (first.step, second.step, evaluated.at, epoch.epoch) == (12, 13, 2, 2)
    assert second.metrics["loss_step"] == epoch.metrics["loss"] == store.values("loss")[2]
    assert evaluated.scores["eval_acc"] == epoch.metrics["eval_acc"] == store.values("eval_acc")[0]
    assert rest == [Completed(), Ending("FINISHED"), Ended("FINISHED")]


def test_an_observer_sees_thinned_steps_and_one_that_raises_costs_only_itself(
    store, said, swallowed
):
    events = []
    with mlflow.paddle.Tracker(log_every_n_step=2) as tracker:
        Training.current().events.subscribe(StepEnded, lambda event: 1 / 0, "the gradients")
        listen(events)
        for step in range(3):
            tracker.log({"loss": step})
    assert events[:3] == [StepEnded(step, {"loss": step}) for step in range(3)]
    assert said == ["Could not log the gradients: ZeroDivisionError: division by zero"]
    assert store.steps("loss") == [0, 2]
    swallowed.clear()
