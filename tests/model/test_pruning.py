"""A stored pickle holds what predicting needs, on every branch, and nothing else of the user's."""

import argparse
import collections
import configparser
import copy
import dataclasses
import enum
import functools
import importlib
import json
import operator
import os
import signal
import types
import weakref
from os import environ
from pathlib import Path

import canaries
import mlflow
import numpy as np
import paddle
import pytest
from paddle import nn
from saved_models import X, assert_predicts, kind
from training import assert_close, fit, live, prepared

from mlflow_paddle_autolog.export.copying import pruning
from mlflow_paddle_autolog.model.state import TrainState
from mlflow_paddle_autolog.serving.pickles import open_pickle

SECRET = "canary-7f3a"
ROWS = np.random.default_rng(1).random((500, 4), "float32")
FACTOR_NAME, FACTORS = "FACTORS", np.float32([3])
LONG = np.tile(X, (3, 1))[:11]  # no check uses a batch of this size


def assert_clean(path="model"):
    stored = b"".join(file.read_bytes() for file in Path(path).rglob("*") if file.is_file())
    assert b"canary-7f3a" not in stored
    assert ROWS[7].tobytes() not in stored


def saved(network, path="model", **options):
    mlflow.paddle.save_model(network, path, input_example=X, **options)
    assert kind(path) == "pickle"
    return mlflow.paddle.load_model(path)


def pruned(network):
    """As it is stored if the exporter does not run it."""
    Path("model").mkdir()
    TrainState(network).write_weights((prefix := Path("model/model")).with_suffix(".pdparams"))
    pruning.write(network, network.state_dict(), prefix.with_suffix(".pkl"), widen=False, wanted=())
    return open_pickle(prefix)


class Rarely(nn.Linear):
    """It calls NumPy, so it is pickled. It reads what it holds only for a batch of 11 rows."""

    def __init__(self, held, read):
        super().__init__(4, 3)
        self.held, self.read = held, read

    def forward(self, x):
        y = super().forward(paddle.to_tensor(np.sort(x.numpy(), 1)))
        return y * float(self.read(self)) if len(x) == 11 else y


class Always(Rarely):
    def forward(self, x):
        return super().forward(x) * float(self.read(self))


@dataclasses.dataclass
class Options:
    mode: str = "2"
    anything: str = SECRET

    def __post_init__(self):
        self.more = "canary-7f3a"


@dataclasses.dataclass(slots=True, frozen=True)
class Slotted:
    mode: str
    anything: str


class Dotted(dict):
    __getattr__ = dict.__getitem__


class Wrapper:
    def __init__(self, **entries):
        self.entries = entries

    def __getattr__(self, name):
        return self.entries[name]


class Restoring:
    def __init__(self, **entries):
        vars(self).update(entries)

    def __getstate__(self):
        return dict(vars(self))

    def __setstate__(self, state):
        vars(self).update(state)


class InClass:
    """canary-7f3a"""

    mode, anything = "2", SECRET


class Doubler:
    def __init__(self):
        self.text = "2"

    def __call__(self):
        return self.text


class Vocabulary:
    def __init__(self):
        self.places = {"held": "1", "b": "2"}

    def __getitem__(self, word):
        return self.places[word]

    def place_of(self, word):
        return self[word]


class Patients(paddle.io.Dataset):
    def __init__(self):
        self.rows, self.mode = ROWS, "2"

    def __getitem__(self, place):
        return self.rows[place]

    def __len__(self):
        return len(self.rows)


class Level(enum.Enum):
    HIGH = "2"


Named = collections.namedtuple("Named", "mode anything", defaults=[SECRET])
BOTH = {"mode": "2", "anything": SECRET}
OPTIONS = argparse.Namespace(**BOTH)


def mode(network):
    return network.held.mode


def entry(network):
    return network.held["mode"]


def through_variable(network):
    held = network.held
    return held.get("mode", 1)


def counting(network):
    network.held["calls"] = network.held.get("calls", 0 if network else 1) + 1
    return (network.held or {})["mode"]


def mode_of(settings):
    return settings["mode"]


def look_up(table, word):
    return table.get(word, table["unknown"])


def module():
    Path("own_settings.py").write_text(
        f'"""{SECRET}"""\nmode, anything = "2", "{SECRET}"\ndef connect(): return "{SECRET}"'
    )
    return importlib.reload(importlib.import_module("own_settings"))


WITH_SECRETS = {
    "namespace": (lambda: argparse.Namespace(**BOTH, rows=ROWS), mode),
    "simple namespace": (lambda: types.SimpleNamespace(**BOTH), mode),
    "dataclass": (Options, mode),
    "dataclass by getattr": (Options, lambda n: getattr(n.held, "mode", 1)),
    "slots": (lambda: Slotted(**BOTH), mode),
    "named tuple": (lambda: Named("2"), mode),
    "class": (lambda: InClass, mode),
    "module": (module, mode),
    "own state": (lambda: Restoring(**BOTH), mode),
    "dotted dictionary": (lambda: Dotted(BOTH), mode),
    "wrapped dictionary": (lambda: Wrapper(**BOTH), mode),
    "dictionary": (lambda: dict(BOTH), entry),
    "ordered dictionary": (lambda: collections.OrderedDict(BOTH), entry),
    "user dictionary": (lambda: collections.UserDict(BOTH), entry),
    "variable": (lambda: dict(BOTH), through_variable),
    "argument": (lambda: dict(BOTH), lambda n: mode_of(n.held)),
    "nested": (lambda: {"net": dict(BOTH), "db": BOTH.copy()}, lambda n: n.held["net"]["mode"]),
    "changed": (lambda: dict(BOTH), counting),
    "default": (lambda: None, lambda n, settings=BOTH: settings["mode"]),
    "list": (lambda: [dict(BOTH), Options()], lambda n: n.held[0]["mode"] + n.held[1].mode),
    "data set": (Patients, lambda n: n.held.mode if n.held is not None else 1),
    "weak reference": (lambda: weakref.ref(OPTIONS), lambda n: n.held().mode if n.held() else 1),
    "environment": (lambda: None, lambda n: environ["MODE"]),
    "getattr": (lambda: Restoring(**BOTH, of="mode"), lambda n: getattr(n.held, n.held.of)),
    "numbered": (
        lambda: Restoring(mode_1="2", anything=SECRET),
        lambda n: getattr(n.held, f"mode_{n.weight.ndim - 1}"),
    ),
    "eval": (lambda: "FACTOR_NAME", lambda n: len(eval(n.held))),
    "globals": (lambda: None, lambda n: globals()[FACTOR_NAME][0]),
    "table": (lambda: {"a": "1", "b": "2"}, lambda n: n.held[chr(98)]),
    "passed table": (lambda: {"unknown": "1", "b": "2"}, lambda n: look_up(n.held, chr(98))),
    "table behind a method": (Vocabulary, lambda n: n.held.place_of(chr(98))),
    "table of an object": (Vocabulary, lambda n: n.held.places[chr(98)]),
    "key from a call": (lambda: {"held": "1", "b": "2"}, lambda n, f=chr: n.held[f(98)]),
    "loop": (lambda: {"a": "1", "b": "2"}, lambda n: sum(map(float, n.held.values()))),
    "keywords": (lambda: {"object": "2"}, lambda n: np.array(**n.held)),
    "constructor": (lambda: None, lambda n: Doubler()()),
    "enum": (lambda: Level.HIGH, lambda n: n.held.value if n.held is Level.HIGH else 1),
    "partial": (lambda: functools.partial(mode_of, {"mode": "2"}), lambda n: n.held()),
    "tensor": (lambda: paddle.to_tensor(2.0), lambda n: n.held),
}


@pytest.mark.parametrize("name", WITH_SECRETS)
def test_a_branch_that_no_sample_takes_has_its_values_and_no_others(name, monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("MODE", "2")
    monkeypatch.setenv("ANYTHING", SECRET)
    make, read = WITH_SECRETS[name]
    network = Rarely(make(), read)
    network.note, network.rows, network.tensor = SECRET, ROWS, paddle.to_tensor(ROWS)
    network.bias.note = SECRET
    assert_close(live(pruned(network), LONG), live(network, LONG))
    assert_clean()


class Classifier(nn.Layer):
    home = "canary-7f3a"

    def __init__(self, args, password="canary-7f3a"):
        super().__init__()
        self.args, self.centre, self.classes = args, ROWS.mean(0), 3
        self.key, self.login = nn.Linear(4, 3), "canary-7f3a"

    def forward(self, x):
        """canary-7f3a"""
        return self.key(paddle.to_tensor(np.sort(x.numpy(), 1) - self.centre))

    @paddle.no_grad()
    def probabilities(self, x):
        return nn.functional.softmax(self(x) / self.args.temperature, axis=-1).astype("float64")

    def upload(self):
        return f"{self.args.key}{SECRET}"

    def connect(self):
        return "canary-7f3a"

    def audit(self):
        return self.file.read(), sorted(self.ages)

    def extra_repr(self):
        return f"login={self.login}"


def classifier():
    return Classifier(argparse.Namespace(temperature=2.0, key=SECRET))


def test_an_autologged_pickle_is_clean_and_stays_a_usable_layer(store):
    mlflow.paddle.autolog()
    network = classifier()
    Path("notes").write_text(SECRET)
    with open("notes") as network.file:
        network.ages = {SECRET: 40, "file": 50}
        fit(prepared(network))
    folder = mlflow.artifacts.download_artifacts(store.model_uri)
    assert kind(folder) == "pickle"
    assert_clean(folder)
    assert_predicts(network, path=folder)
    loaded, x = mlflow.paddle.load_model(folder), paddle.to_tensor(X)
    assert_close(loaded.probabilities(x).numpy(), network.probabilities(x).numpy())
    assert loaded.state_dict().keys() == network.state_dict().keys()
    assert loaded.classes == 3 and "Linear" in repr(loaded)
    with pytest.raises(RuntimeError, match=r"left out: Namespace\.key.*load_weights"):
        loaded.upload()
    with pytest.raises(RuntimeError, match=r"left out: Classifier\.connect"):
        loaded.connect()
    assert network.connect() == classifier().login == SECRET  # loading leaves the class alone
    mlflow.paddle.autolog(disable=True)
    fit(prepared(trained := copy.deepcopy(loaded)))
    assert not np.allclose(live(trained, X), live(loaded, X))
    assert_close(live(saved(trained, "again"), X), live(trained, X))


def test_a_graph_holds_no_source_and_no_tensor_that_it_does_not_read():
    class Plain(nn.Linear):
        def forward(self, x):
            return nn.Linear.forward(self, x) * len("canary-7f3a")

    network = Plain(4, 3)
    network.note, network.rows = SECRET, paddle.to_tensor(ROWS)
    mlflow.paddle.save_model(network, "model", input_example=X, training=True, clip_extra=False)
    assert kind() == "graph"
    assert_predicts(network)
    assert_clean()


def hidden(network):
    return getattr(network.held, "EDOM".lower()[::-1])


def hidden_and_caught(network):
    try:
        return float(hidden(network))
    except Exception:
        return 1


HIDDEN = {
    "computed": hidden,
    "caught": hidden_and_caught,
    "compared": lambda n: 1 if hidden(n) == "3" else 2,
    "by type": lambda n: len(hidden(n)) + 1 if isinstance(hidden(n), str) else 1,
    "compiled": lambda n: "".join([hidden(n)]),
}


@pytest.mark.parametrize("name", HIDDEN)
def test_a_value_that_no_code_names_is_an_error_that_names_it(name):
    loaded = pruned(network := Rarely(argparse.Namespace(**BOTH), HIDDEN[name]))
    with pytest.raises(Exception, match=r"left out: Namespace\.mode"):
        live(loaded, LONG)
    assert_close(live(loaded, X), live(network, X))


@pytest.mark.parametrize(
    "read", [lambda n: paddle.sqrt(hidden(n)), lambda n: paddle.ones([1]) * hidden(n)]
)
def test_a_kernel_refuses_a_tensor_that_was_left_out(read):
    loaded = pruned(Rarely(argparse.Namespace(mode=paddle.to_tensor([4.0])), read))
    with pytest.raises(Exception, match=r"left out: Namespace\.mode"):
        live(loaded, LONG)


def test_a_value_that_no_code_names_is_stored_if_the_sample_needs_it():
    def read(network):
        return hidden_and_caught(network) * float(operator.itemgetter(chr(98))(network.table))

    network = Always(argparse.Namespace(**BOTH), read)
    network.table = {"held": "1", "b": "3"}
    assert_close(live(saved(network), X), live(network, X))
    assert_clean()


@pytest.mark.long  # the next test has to start another exporter
def test_a_pickle_is_clean_without_the_exporter():
    network = classifier()
    assert_close(live(saved(network, export_timeout=0), X), live(network, X))
    assert_clean()


def keep(store, layer, inputs, output):
    (store[0] if isinstance(store, list) else store)["hidden"] = output


def keep_first(store, layer, inputs, output):
    store[0] = {"hidden": output}


def hooked(store, hook=keep):
    return store, functools.partial(hook, store)


def in_closure():
    hidden = None

    def hook(layer, inputs, output):
        nonlocal hidden
        hidden = output

    return (lambda: hidden), hook


SHARED = {
    "variable": (in_closure, lambda n: n.held()),
    "dictionary": (lambda: hooked({}), lambda n: n.held["hidden"]),
    "with a secret": (lambda: hooked({"api_key": SECRET}), lambda n: n.held["hidden"]),
    "in a list": (lambda: hooked([{"hidden": 0}]), lambda n: n.held[0]["hidden"]),
    "list": (lambda: hooked([{"hidden": 0}], keep_first), lambda n: n.held[0]["hidden"]),
    "in an object": (
        lambda: (held := Wrapper(hidden=0), hooked(held.entries)[1]),
        lambda n: n.held.hidden,
    ),
}


@pytest.mark.parametrize("name", SHARED)
def test_a_container_that_a_hook_fills_is_still_the_one_that_forward_reads(name):
    class Hooked(Rarely):
        def forward(self, x):
            self.inner(x)
            return self.read(self)

    make, read = SHARED[name]
    held, hook = make()
    network = Hooked(held, read)
    network.inner = nn.Linear(4, 3)
    network.inner.register_forward_post_hook(hook)
    live(network, X)
    assert_close(live(pruned(network), X + 1), live(network, X + 1))
    assert_clean()


def test_a_list_under_two_names_is_still_one_list():
    def read(network):
        network.other.insert(0, {"mode": "3"})
        return network.held[0]["mode"]

    network = Rarely([{"mode": "2"}], read)
    network.other = network.held
    assert_close(live(pruned(network), LONG), live(network, LONG))


class Shift(paddle.vision.transforms.BaseTransform):
    def __init__(self):
        super().__init__()
        self.offset = np.float32([2])

    def _apply_image(self, image):
        return image + self.offset


class Attributes(dict):
    def __init__(self, **entries):
        super().__init__(entries)
        self.__dict__ = self


def in_comprehension(network):
    held = network.held
    return sum(float(held["mode"]) for _ in range(2))


NAMED_INDIRECTLY = {
    "stem": (lambda: Restoring(mask1="2"), lambda n: getattr(n.held, f"mask{len(n.bias) - 2}")),
    "letter": (lambda: Restoring(w3="2"), lambda n: getattr(n.held, "w" + str(len(n.bias)))),
    "suffix": (lambda: Restoring(b_gain="2"), lambda n: getattr(n.held, f"{chr(98)}_gain")),
    "transform": (
        lambda: paddle.vision.transforms.Compose([Shift()]),
        lambda n: n.held(np.ones((1, 1), "float32")).sum(),
    ),
    "its own attributes": (lambda: Attributes(**BOTH), mode),
    "comprehension": (lambda: dict(BOTH), in_comprehension),
}


@pytest.mark.parametrize("name", NAMED_INDIRECTLY)
def test_a_value_that_is_named_indirectly_needs_no_check(name):
    make, read = NAMED_INDIRECTLY[name]
    network = Rarely(make(), read)
    network.note = SECRET
    assert_close(live(pruned(network), LONG), live(network, LONG))
    assert_clean()


def test_a_network_keeps_its_own_eval_and_train():
    class Phased(Rarely):
        def eval(self):
            self.held = "2"

        def train(self):
            self.held = "3"

    loaded = pruned(Phased(None, lambda n: n.held))
    assert loaded.held == "2"
    loaded.train()
    assert loaded.held == "3"


@pytest.mark.long  # it has to start another exporter
def test_a_pickle_is_checked_after_tracing_has_crashed(said):
    def read(network):
        if not paddle.in_dynamic_mode():
            os.kill(os.getpid(), signal.SIGSEGV)
        return hidden(network)

    class Crashing(Rarely):
        def forward(self, x):
            return x * float(self.read(self))

    network = Crashing(argparse.Namespace(**BOTH), paddle.jit.not_to_static(read))
    assert_close(live(saved(network), X), live(network, X))
    assert len(said) == 1 and "SIGSEGV" in said[0] and "checked" not in said[0]
    assert_clean()


class Sign(paddle.autograd.PyLayer):
    @staticmethod
    def forward(ctx, x):
        return paddle.sign(x)

    @staticmethod
    def backward(ctx, gradient):
        return gradient * float("3")


def test_a_pylayer_predicts_and_gives_its_own_gradient():
    class Binary(Rarely):
        def forward(self, x):
            return Sign.apply(super().forward(x))

    loaded = saved(network := Binary(None, None))
    assert_close(live(loaded, X), live(network, X))
    loaded(paddle.to_tensor(X)).sum().backward()
    assert_close(loaded.bias.grad.numpy(), np.full(3, 3.0 * len(X)))


KEYS = {"mode": "2", "api_key": SECRET, "db": f"mysql://me:{SECRET}@host/db"}


@dataclasses.dataclass
class WithKey:
    mode: str = "2"
    api_key: str = SECRET


def ini():
    parser = configparser.ConfigParser()
    parser.read_dict({"net": {"mode": "2"}, "server": {"password": SECRET}})
    return parser


def with_pydantic():
    class Settings(pytest.importorskip("pydantic").BaseModel):
        mode: str = "2"
        api_key: str = SECRET

    return Settings()


def chosen(network, held=None):
    held, _ = network.held if held is None else held, None
    return held


def computed(network):
    return network.held["EDOM".lower()[::-1]]


HELD_WHOLE = {
    "dictionary": (lambda: dict(KEYS), computed),
    "nested": (lambda: {"mode": "2", "more": [{"api_keys": [SECRET]}]}, computed),
    "ordered": (lambda: collections.OrderedDict(KEYS), computed),
    "subclass": (lambda: Dotted(KEYS), computed),
    "proxy": (lambda: types.MappingProxyType(KEYS), computed),
    "environment": (lambda: environ, lambda n: n.held["edom".upper()[::-1]]),
    "chosen": (lambda: dict(KEYS), lambda n: chosen(n)["mode"]),
    "dataclass": (WithKey, lambda n: chosen(n).mode),
    "new dataclass": (lambda: None, lambda n: WithKey().mode),
    "named tuple": (lambda: collections.namedtuple("Keys", KEYS)(**KEYS), lambda n: n.held[0]),
    "partial": (lambda: functools.partial(mode_of, dict(KEYS)), lambda n: n.held()),
    "ini": (ini, lambda n: n.held.getfloat("net", "mode")),
    "pydantic": (with_pydantic, mode),
}


@pytest.mark.parametrize("name", HELD_WHOLE)
def test_what_is_stored_whole_is_stored_without_its_secrets(name, monkeypatch):
    monkeypatch.setenv("MODE", "2")
    monkeypatch.setenv("HF_TOKEN", SECRET)
    make, read = HELD_WHOLE[name]
    network = Rarely(make(), read)
    assert_close(live(pruned(network), LONG), live(network, LONG))
    assert_clean()


def test_a_secret_is_an_error_unless_it_is_named_or_a_word():
    def read(network):
        return sum(len(table[key]) for table in (network.held, network.labels) for key in table)

    network = Rarely({"api_key": SECRET, "password": "abc"}, read)
    network.labels = {"reset_password": "account"}
    network.register_forward_pre_hook(lambda n, inputs: n.held["password"] and None)
    loaded = pruned(network)
    assert (loaded.held["password"], loaded.labels) == ("abc", network.labels)
    with pytest.raises(RuntimeError, match="left out: the secret 'api_key'"):
        live(loaded, LONG)


def test_a_secret_is_stored_if_the_sample_needs_it():
    network = Always({"password": "abc"}, lambda n: sum(map(len, n.held.values())))
    assert_close(live(saved(network), X), live(network, X))


@pytest.mark.parametrize(("measure", "expected"), [(bool, "pickle"), (len, "weights")])
def test_secrets_that_are_only_passed_on_are_never_stored(measure, expected):
    network = Always({"password": "hunter2"}, lambda n: int(measure(json.dumps(n.held))))
    mlflow.paddle.save_model(network, "model", input_example=X)
    assert (kind("model"), canaries.files_with_canary("model")) == (expected, [])
    if expected == "pickle":
        assert_close(live(mlflow.paddle.load_model("model"), X), live(network, X))
