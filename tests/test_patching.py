import functools
from types import SimpleNamespace

import mlflow
import paddle

from mlflow_paddle_autolog.patching import Patch


def adding(letter):
    return lambda original: original() + letter


def test_patches_can_be_undone_in_any_order():
    owner = SimpleNamespace(call=(original := lambda: "."))
    first, second = Patch(owner, "call", adding("a")), Patch(owner, "call", adding("b"))
    assert owner.call() == ".ab"
    first.undo()
    assert owner.call() == ".b"
    second.undo()
    assert owner.call is original


def test_someone_elses_later_patch_stays():
    owner = SimpleNamespace(call=lambda: ".")
    with Patch(owner, "call", adding("a")):
        ours = owner.call
        owner.call = functools.wraps(ours)(lambda: ours() + "x")
    assert owner.call() == ".x"


def test_an_inherited_method_is_inherited_again():
    class Base:
        def call(self):
            return "."

    instance = Base()
    with Patch(instance, "call", adding("a")):
        assert instance.call() == ".a"
    assert vars(instance) == {}


def test_switching_autologging_off_puts_paddles_functions_back():
    def functions():
        return paddle.Model.fit, paddle.Model.evaluate, paddle.distributed.spawn

    mlflow.paddle.autolog(disable=True)
    before = functions()
    mlflow.paddle.autolog(), mlflow.paddle.autolog()
    assert not set(functions()) & set(before)
    mlflow.paddle.autolog(disable=True)
    assert functions() == before
