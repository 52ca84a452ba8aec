"""The judge, without any training."""

import math
import random

import pytest

from mlflow_paddle_autolog.training.best import Best, Judge, Rule, Verdict

ACC = Rule("eval_acc", "max")


def winners(judge, scores):
    return [at for at, score in enumerate(scores) if judge.judge(at, {"eval_acc": score}).is_best]


@pytest.mark.parametrize(("mode", "expected"), [("max", [1, 2]), ("min", [1, 5])])
def test_a_tie_and_what_is_not_finite_never_win(mode, expected):
    judge = Judge(Rule("eval_acc", mode), {})
    assert winners(judge, [math.nan, 2, 3, 3, math.inf, 1, -math.inf]) == expected
    assert judge.best.at == expected[-1]


def test_an_evaluation_may_come_in_parts():
    judge = Judge(ACC, {})
    assert judge.judge(0, {"eval_loss": 3}) == Verdict()
    assert judge.judge(0, {"eval_acc": 1}) == (True, True, {"eval_loss": 3, "eval_acc": 1})
    assert judge.judge(0, {"eval_f1": 2}) == (True, False, {"eval_f1": 2})
    assert judge.judge(0, {"eval_acc": 0.5}) == Verdict()  # another one at the same place
    judge.judge(1, {"eval_acc": 2}), judge.close()
    assert judge.judge(1, {"eval_f1": 2}) == Verdict()


def test_a_second_training_has_its_own_best_and_must_beat_the_runs():
    winners(Judge(ACC, records := {}), [0.9])
    second = Judge(ACC, records)
    assert second.judge(1, {"eval_acc": 0.5}) == (True, True, None)
    assert second.judge(1, {"eval_f1": 0.5}) == (True, False, None)
    assert (second.best, second.better_in_run) == (Best(1, 0.5), 0.9)
    assert second.judge(2, {"eval_acc": 0.95}).for_run == {"eval_acc": 0.95}
    assert (second.better_in_run, records) == (None, {"eval_acc (max)": 0.95})


def test_what_may_not_win_is_asked_only_if_it_would_and_changes_nothing():
    judge, asked = Judge(ACC, {}), []
    for at, score in enumerate([0.5, 0.2, 0.9, 0.7]):
        judge.judge(at, {"eval_acc": score}, may_win=lambda at=at: asked.append(at) or at != 2)
    assert (asked, judge.best, judge.scores[2]) == ([0, 2, 3], (3, 0.7), 0.9)


def test_the_best_checkpoint_has_a_record_of_its_own():
    winners(Judge(ACC, records := {}), [0.9])  # and saved nothing
    judge = Judge(ACC, records)
    assert judge.beats_checkpoint(0.5) and not judge.beats_checkpoint(None)
    judge.note_checkpoint(0.5)
    assert [Judge(ACC, records).beats_checkpoint(s) for s in (0.4, 0.5, 0.6)] == [0, 0, 1]


def test_a_front_end_that_chooses_is_followed_but_the_run_keeps_a_better_one():
    judge = Judge(Rule("best_value", "max"), {})
    verdicts = [judge.judge(at, {"eval_map": s}, told=s) for at, s in enumerate([0.5, 0.5, 0.2])]
    assert [(v.is_best, v.for_run is not None) for v in verdicts] == [(1, 1), (1, 1), (1, 0)]
    assert (judge.best, judge.better_in_run) == ((2, 0.2), 0.5)


@pytest.mark.parametrize(
    ("keys", "rule"),
    [
        (["eval_top1_error", "eval_train_acc", "eval_f1"], ("eval_f1", "max")),
        (["eval_top1_error"], ("eval_top1_error", "min")),
        (["eval_f1", "eval_loss"], ("eval_loss", "min")),
        (["eval_mystery"], ("eval_acc", "max")),
    ],
)
def test_a_guess_is_made_only_without_the_monitor(keys, rule):
    judge = Judge(Rule("eval_loss", "min"), {}, may_guess=True)
    judge.judge(0, dict.fromkeys(keys, 1))
    judge.judge(1, dict.fromkeys(["eval_acc", *keys], 1))
    assert judge.rule == rule


@pytest.mark.parametrize(
    ("evaluations", "monitor", "best"),
    [
        ([(0, "acc", 9), (0, "loss", 8), (1, "acc", 5), (1, "loss", 1)], "loss", (1, 1)),
        ([(0, "base_acc", 9), (1, "loss", 8), (2, "loss", 1)], "loss", (2, 1)),
        ([(0, "base_acc", 9), (1, "acc", 1), (2, "acc", 2)], "acc", (2, 2)),
        ([(0, "a_acc", 1), (1, "b_acc", 3), (2, "a_acc", 9), (3, "b_acc", 2)], "b_acc", (1, 3)),
    ],
    ids=["in parts", "a baseline", "a baseline and no default", "two data sets in turn"],
)
def test_a_guess_yields_to_what_is_really_evaluated(evaluations, monitor, best):
    judge = Judge(Rule("eval_loss", "min"), {}, may_guess=True)
    for at, name, score in evaluations:
        judge.judge(at, {f"eval_{name}": score})
    assert (judge.rule.monitor, judge.best) == (f"eval_{monitor}", best)


def test_nothing_is_guessed_in_a_run_that_the_default_has_judged():
    judge = Judge(Rule("eval_loss", "min"), {"eval_loss (min)": 1}, may_guess=True)
    assert judge.judge(0, {"eval_acc": 1}) == Verdict()


@pytest.mark.parametrize("seed", range(20))
def test_any_split_into_trainings_gives_the_runs_first_best(seed):
    draw, records, news = random.Random(seed), {}, []
    scores = [draw.choice([math.nan, *range(9)]) for _ in range(30)]
    for at, score in enumerate(scores):
        if at == 0 or draw.random() < 0.2:
            judge = Judge(ACC, records)
        if judge.judge(at, {"eval_acc": score}).for_run:
            news.append(at)
    assert news[-1] == scores.index(max(s for s in scores if not math.isnan(s)))
