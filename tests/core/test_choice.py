import pytest

from mlflow_paddle_autolog.runs.choice import Outer, Source, choose_run

IDLE_STANDBY = Outer("a", is_standby=True)


@pytest.mark.parametrize(
    ("active", "outer", "can_resume", "source"),
    [
        (None, None, False, Source.NEW),
        (None, None, True, Source.EARLIER),
        ("a", None, False, Source.ACTIVE),
        ("a", None, True, Source.ACTIVE),
        ("a", Outer("a"), False, Source.OUTER),
        ("a", Outer("a", owns_run=False), False, Source.OUTER),
        (None, Outer(None), False, Source.OUTER),  # the store has not made its run yet
        (None, Outer("a"), True, Source.OUTER),
        ("nested", Outer("a"), False, Source.ACTIVE),
        ("stray", Outer(None), False, Source.ACTIVE),
        (None, IDLE_STANDBY, False, Source.HANDED_OVER),
        (None, IDLE_STANDBY, True, Source.HANDED_OVER),
        ("a", IDLE_STANDBY, False, Source.ACTIVE),
        (None, Outer("a", is_standby=True, has_metrics=True), False, Source.NEW),
        (None, Outer("a", is_standby=True, owns_run=False), False, Source.NEW),
    ],
)
def test_which_run(active, outer, can_resume, source):
    assert choose_run(active, outer, can_resume) is source
