import pytest

from mlflow_paddle_autolog.runs.run import Outer, RunSource, choose_run

IDLE_STANDBY = Outer("a", is_standby=True)


@pytest.mark.parametrize(
    ("active", "outer", "can_resume", "source"),
    [
        (None, None, False, RunSource.NEW),
        (None, None, True, RunSource.EARLIER),
        ("a", None, False, RunSource.ACTIVE),
        ("a", None, True, RunSource.ACTIVE),
        ("a", Outer("a"), False, RunSource.OUTER),
        ("a", Outer("a", owns_run=False), False, RunSource.OUTER),
        (None, Outer(None), False, RunSource.OUTER),  # the store has not made its run yet
        (None, Outer("a"), True, RunSource.OUTER),
        ("nested", Outer("a"), False, RunSource.ACTIVE),
        ("stray", Outer(None), False, RunSource.ACTIVE),
        (None, IDLE_STANDBY, False, RunSource.HANDED_OVER),
        (None, IDLE_STANDBY, True, RunSource.HANDED_OVER),
        ("a", IDLE_STANDBY, False, RunSource.ACTIVE),
        (None, Outer("a", is_standby=True, has_metrics=True), False, RunSource.NEW),
        (None, Outer("a", is_standby=True, owns_run=False), False, RunSource.NEW),
    ],
)
def test_which_run(active, outer, can_resume, source):
    assert choose_run(active, outer, can_resume) is source
