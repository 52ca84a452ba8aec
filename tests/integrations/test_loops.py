"""`log_loops`: hand-written loops, as Paddle's tutorials have them."""

import copy
import math
import uuid
import weakref

import jobs
import mlflow
import numpy as np
import paddle
import pytest
from mlflow.exceptions import MlflowException
from paddle import nn
from paddle.nn import functional as F
from paddle.vision import transforms as T
from paddle.vision.datasets import DatasetFolder
from pictures import CLASSES, classifier, expected, folder, picture, usual
from training import TwoInputs, assert_close, fit, floats, integers, live, mlp, weights

X = floats(8, 4)


@pytest.fixture(autouse=True)
def autologging(store):
    mlflow.paddle.autolog(log_loops=True, log_models=False)
    # A copy is traced to its original by name, which no other test's leftover may share.
    with paddle.utils.unique_name.guard(f"t{uuid.uuid4().hex[:8]}_"):
        yield


def sgd(network, rate=0.01):
    return paddle.optimizer.SGD(rate, parameters=network.parameters())


def loop(network, optimizer, steps=3, call=None):
    losses = []
    for _ in range(steps):
        loss = (call or network)(paddle.to_tensor(X)).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        losses.append(loss.item())
    return losses


def assert_serves(uri, network, x=X):
    assert_close(mlflow.pyfunc.load_model(uri).predict(x), live(network, x))


def test_the_run_of_the_script_gets_curve_settings_and_model(store, said):
    network = mlp()
    optimizer = paddle.optimizer.AdamW(0.01, parameters=network.parameters())  # before autolog
    mlflow.paddle.autolog(log_loops=True, log_gradients=2, registered_model_name=store.experiment)
    with mlflow.start_run():
        losses = loop(network, optimizer)
        mlflow.log_metric("mine", 1)
    run = store.run
    assert (store.values("loss"), store.values("lr")) == (losses, [0.01] * 3)
    assert (store.steps("gradients/norm"), run.info.status, said) == ([0, 2], "FINISHED", [])
    assert (run.data.params["optimizer_name"], run.data.params["total_params"]) == ("AdamW", "99")
    assert_serves(f"models:/{store.experiment}/1", network)
    assert mlflow.models.get_model_info(store.model_uri).signature is not None


@pytest.mark.parametrize(("ending", "status"), [("", "FINISHED"), ("1 / 0", "FAILED")])
def test_without_a_run_the_end_of_the_script_ends_it(store, ending, status):
    code = f"""
        import mlflow, paddle

        class Net(paddle.nn.Linear):
            def forward(self, x):
                return paddle.nn.functional.linear(x, self.weight).tanh()

        network = Net(4, 3)
        optimizer = paddle.optimizer.Adam(parameters=network.parameters())
        mlflow.paddle.autolog(log_loops=True)
        for _ in range(3):
            (loss := network(paddle.ones([2, 4])).sum()).backward()
            optimizer.minimize(loss), network.clear_gradients()
        mlflow.log_param("mine", 1)
        print(network(paddle.ones([1, 4])).sum().item())
        {ending}
    """
    answer = float(jobs.run(code, status=int(bool(ending))).stdout)
    run = store.run
    assert (run.info.status, store.steps("loss"), run.data.params["mine"]) == (
        status,
        [0, 1, 2],
        "1",
    )
    if ending:
        assert (run.data.tags["paddle.error"][:17], store.models()) == ("ZeroDivisionError", [])
    else:
        served = mlflow.pyfunc.load_model(store.model_uri).predict(np.ones([1, 4]))
        assert served.to_numpy().sum() == pytest.approx(answer, abs=1e-5)


def test_training_is_the_same_and_paddle_is_left_as_it_was(store):
    def train():
        paddle.seed(0)
        network = mlp()
        with mlflow.start_run():
            loop(network, sgd(network), 5)
        return weights(network), paddle.rand([1]).item(), [sorted(vars(x)) for x in network]

    mlflow.paddle.autolog(disable=True)
    places = [(nn.Layer, "__call__"), (paddle.Tensor, "backward"), (mlflow.start_run, "__code__")]
    places += [(paddle.optimizer.Optimizer, name) for name in ("__init__", "_apply_optimize")]
    bare, originals = train(), [getattr(*place) for place in places]
    mlflow.paddle.autolog(log_loops=True, log_gradients=1, log_console=True, log_code=True)
    assert train() == bare and nn.Layer.__call__ is originals[0]
    mlflow.paddle.autolog(disable=True)
    assert [getattr(*place) for place in places] == originals


@pytest.mark.parametrize(
    ("every", "steps"), [(None, [*range(200), 200, 210, 220, 224]), (100, [0, 100, 200])]
)
def test_thinning(store, every, steps):
    mlflow.paddle.autolog(log_loops=True, log_models=False, log_every_n_step=every)
    losses = loop(network := nn.Linear(4, 1), sgd(network), 225)
    mlflow.end_run()
    assert (store.steps("loss"), store.values("loss")) == (steps, [losses[s] for s in steps])


def test_a_gan_keeps_its_two_optimizers_apart(store):
    mlflow.paddle.autolog(log_loops=True, registered_model_name=store.experiment)
    generator, critic, expected = nn.Linear(2, 4), nn.Linear(4, 1), {"generator": [], "critic": []}
    g_optimizer, d_optimizer, z = sgd(generator, 0.1), sgd(critic, 0.2), floats(8, 2)
    with mlflow.start_run():
        for step in range(4):
            d_optimizer.clear_grad()
            (real := critic(paddle.to_tensor(X)).mean()).backward()
            (fake := -critic(generator(paddle.to_tensor(z)).detach()).mean()).backward()
            d_optimizer.step(), expected["critic"].append((real + fake).item())
            if step % 2:
                g_optimizer.clear_grad()
                (loss := critic(generator(paddle.to_tensor(z))).mean()).backward()
                g_optimizer.step(), expected["generator"].append(loss.item())
    for name, losses in expected.items():
        assert store.values(f"loss/{name}") == pytest.approx(losses, abs=1e-6)
    assert (store.steps("loss/generator"), store.values("lr/generator")) == ([1, 3], [0.1] * 2)
    assert store.run.data.params["critic.learning_rate"] == "0.2"
    assert_serves(f"models:/{store.experiment}_generator/1", generator, z)
    assert_serves(f"models:/{store.experiment}_critic/1", critic)


def test_a_scaled_loss_is_logged_without_its_factor(store, loss_scaler):
    optimizer = sgd(network := nn.Linear(4, 1))
    loss = network(paddle.to_tensor(X)).mean()
    (scaled := loss_scaler.scale(loss)).backward()
    loss_scaler.minimize(optimizer, scaled)
    mlflow.end_run()
    assert store.values("loss") == [loss.item()] != [scaled.item()]


def test_each_network_of_a_sweep_has_a_run_and_a_new_phase_does_not(store):
    for rate in (0.1, 0.2):
        network = mlp()
        loop(network, sgd(network[3], rate), 2)
        loop(network, sgd(network, rate / 2), 2)
    with mlflow.start_run():  # our run is not in its way
        pass
    first, second, _ = store.runs()
    assert [store.values("lr", run) for run in (first, second)] == [
        [0.1, 0.1, 0.05, 0.05],
        [0.2, 0.2, 0.1, 0.1],
    ]
    assert (store.steps("loss", second), second.info.status) == ([0, 1, 2, 3], "FINISHED")


@pytest.mark.parametrize("tasks", [1, 3])
def test_an_inner_loop_does_not_make_a_run_each_time(store, tasks):
    outer = sgd(network := nn.Linear(4, 1))
    for _ in range(6):
        for _ in range(tasks):
            loop(learner := copy.deepcopy(network), sgd(learner), 2)
        loop(network, outer, 1)
    mlflow.end_run()
    assert (store.steps("loss"), set(store.run.data.metrics)) == (list(range(6)), {"loss", "lr"})


def test_each_loss_goes_to_the_optimizer_that_it_reaches(store):
    actor, critic, expected = nn.Linear(4, 1), nn.Linear(4, 1), []
    optimizers = sgd(critic), sgd(actor)
    for _ in range(6):
        losses = [each(paddle.to_tensor(X)).square().mean() for each in (actor, critic)]
        expected.append([loss.backward() or loss.item() for loss in losses])
        for optimizer in optimizers:
            optimizer.step(), optimizer.clear_grad()
    mlflow.end_run()
    found = store.values("loss/actor"), store.values("loss/critic")
    assert list(map(list, zip(*found, strict=True))) == expected


@pytest.mark.parametrize("count", [1, 2])
def test_no_graph_of_a_loss_is_kept(store, count):
    def loss_of(network):
        alive.add(hook := lambda gradient: gradient)  # it lives as long as its node of the graph
        (scores := network(paddle.to_tensor(X))).register_hook(hook)
        return scores.mean()

    alive, networks = weakref.WeakSet(), [mlp() for _ in range(count)]
    optimizers = list(map(sgd, networks))
    with mlflow.start_run():
        for _ in range(6):
            for network in networks:
                loss_of(network).backward(retain_graph=True)
            for optimizer in optimizers:
                optimizer.step(), optimizer.clear_grad()
        assert len(alive) == 0


def test_a_pass_that_is_cleared_or_lies_inside_another_is_no_loss(store, said):
    class Recomputed(paddle.autograd.PyLayer):
        @staticmethod
        def forward(context, x):
            return x * 1

        @staticmethod
        def backward(context, gradient):
            with paddle.set_grad_enabled(True):
                (paddle.to_tensor(9.0, stop_gradient=False) * 2).backward()
            return gradient

    network, losses = nn.Linear(4, 1), []
    optimizer = paddle.incubate.LookAhead(sgd(network))
    for _ in range(3):
        (network(paddle.to_tensor(X)).mean() * math.nan).backward(), network.clear_gradients()
        losses += loop(network, optimizer, 1, call=lambda x: Recomputed.apply(network(x)))
    mlflow.end_run()
    assert (store.steps("loss"), store.values("loss"), said) == ([0, 1, 2], losses, [])


def test_a_classifier_on_a_pretrained_encoder_is_a_training_of_its_own(store):
    mlflow.paddle.autolog(log_loops=True)
    encoder = nn.Linear(4, 2)
    for width in (4, 3):
        loop(network := nn.Sequential(encoder, nn.Linear(2, width)), sgd(network))
    mlflow.end_run()
    assert len(store.runs()) == 2
    assert_serves(f"models:/{store.models()[-1].model_id}", network)


def test_optimizers_that_are_made_together_and_used_in_stages(store):
    first, second = nn.Linear(4, 1), nn.Linear(4, 1)
    optimizers = sgd(first), sgd(second)
    loop(first, optimizers[0]), loop(second, optimizers[1])
    mlflow.end_run()
    assert (store.steps("loss/first"), store.steps("loss/second")) == ([0, 1, 2], [2, 3, 4])


def test_the_first_gradients_are_read_before_the_scripts_clipping(store):
    mlflow.paddle.autolog(log_loops=True, log_models=False, log_gradients=1)
    optimizer = sgd(network := nn.Linear(1, 1, bias_attr=False))
    network(paddle.full([1, 1], 50.0)).sum().backward()
    nn.utils.clip_grad_norm_(network.parameters(), 0.5), optimizer.step()
    mlflow.end_run()
    assert store.values("gradients/norm") == [50]


def test_a_label_that_forward_can_do_without_is_no_input(store):
    class Net(nn.Linear):
        def forward(self, x, label=None):
            return nn.Linear.forward(self, x) - (0 if label is None else label)

    mlflow.paddle.autolog(log_loops=True)
    with mlflow.start_run():
        loop(network := Net(4, 1), sgd(network), call=lambda x: network(x, paddle.ones([8, 1])))
    assert_serves(store.model_uri, network)


def test_it_stands_aside_for_other_front_ends(store):
    fit(callbacks=[mlflow.paddle.MlflowCallback(disable=True)])
    fit()
    tracker = mlflow.paddle.Tracker()  # which starts only when it is first used
    for loss in loop(network := mlp(), sgd(network)):
        tracker.log({"loss": loss})
    tracker.finish()
    loop(network, sgd(network), 1)
    fit()
    found = [(run.data.tags["paddle.front_end"], store.steps("loss", run)) for run in store.runs()]
    by_fit = "paddle.Model", [0, 1]
    assert found == [by_fit, ("Tracker", [0, 1, 2]), ("loop", [0]), by_fit]


@pytest.mark.parametrize("way", ["forward", "to_static", "keywords"])
def test_other_ways_to_call_the_network(store, way):
    mlflow.paddle.autolog(log_loops=True)
    network, ids = TwoInputs() if way == "keywords" else mlp(), integers(20, 8, 5)
    call = {
        "forward": lambda x: network.forward(x),
        "keywords": lambda x: network(x, ids=paddle.to_tensor(ids)),
    }.get(way) or paddle.jit.to_static(network)
    with mlflow.start_run():
        losses = loop(network, sgd(network), call=call)
    given = {"numbers": X, "ids": ids} if way == "keywords" else {"input": X}
    served = mlflow.pyfunc.load_model(store.model_uri).predict(given if way == "keywords" else X)
    assert store.values("loss") == losses
    assert_close(served, live(network, *given.values()))


def test_a_network_that_takes_a_number_keeps_its_weights(store, said):
    class Net(nn.Linear):
        def forward(self, x, times):
            return nn.Linear.forward(self, x) * times

    mlflow.paddle.autolog(log_loops=True)
    with mlflow.start_run():
        loop(network := Net(4, 1), sgd(network), call=lambda x: network(x, 2))
    assert (store.models(), store.artifacts("weights")) == ([], ["weights/model.pdparams"])
    assert len(said) == 1 and "never seen being called with tensors alone" in said[0]


def loop_over_pictures(change=lambda x: x):
    network = classifier()
    augmented = T.Compose([T.RandomResizedCrop(12), T.ToTensor()])
    train, test, later = (
        paddle.io.DataLoader(DatasetFolder("pictures", transform=transform), batch_size=4)
        for transform in (augmented, usual(), usual(T.Grayscale(3)))
    )
    optimizer = sgd(network)
    with mlflow.start_run():
        for _ in range(2):
            network.train()
            for x, y in train:
                nn.functional.cross_entropy(network(change(x)), y).backward()
                optimizer.step(), optimizer.clear_grad()
            network.eval()
            for loader in (test, later):
                [network(change(x)) for x, _ in loader]
    return network


def test_the_model_has_the_evaluations_transform_and_the_classes(store, said):
    mlflow.paddle.autolog(log_loops=True)
    folder()
    for count in (1, 2):  # as in a sweep
        network, images = loop_over_pictures(), [picture(1), picture(2)]
        served = mlflow.pyfunc.load_model(store.models()[count - 1].model_uri)
        assert_close(served.predict(images), expected(network, usual(), images))
        assert list(served.predict(images, {"output": "probabilities"})) == CLASSES
    used = sorted(each.dataset.name for each in store.runs()[0].inputs.dataset_inputs)
    assert (used, said) == (["DatasetFolder (eval)", "DatasetFolder (train)"], [])


@pytest.mark.parametrize(
    "change", [lambda x: x * 2 - 1, lambda x: x.scale_(2), lambda x: x.flip(1)]
)
def test_pictures_that_the_loop_changes_are_not_taken(store, change):
    mlflow.paddle.autolog(log_loops=True)
    folder()
    loop_over_pictures(change)
    with pytest.raises(mlflow.MlflowException, match="takes tensors only"):
        mlflow.pyfunc.load_model(store.model_uri).predict([picture()])


def loader_of(transform, classes=CLASSES):
    dataset = DatasetFolder("pictures", transform=transform)
    dataset.classes = classes
    return paddle.io.DataLoader(dataset, batch_size=4)


def one_pass(network, loader, optimizer=None, change=lambda x: x):
    for x, y in loader:
        scores = network(change(x))
        if optimizer:
            nn.functional.cross_entropy(scores, y).backward()
            optimizer.step(), optimizer.clear_grad()


def other_loader():
    return loader_of(usual(T.Grayscale(3)), [f"other {name}" for name in CLASSES])


def after_another_data_set(network, optimizer):
    one_pass(network, other_loader(), optimizer), one_pass(network, other_loader())
    one_pass(network, loader_of(usual()), optimizer)


def after_an_evaluation_of_another(network, optimizer):
    with paddle.no_grad():
        one_pass(network, other_loader())
    one_pass(network, loader_of(usual()), optimizer)


def with_a_look_at_the_training_data(network, optimizer):
    train, test = loader_of(usual(T.Grayscale(3))), loader_of(usual())
    for mode in (network.eval, network.train):  # as with frozen batch norms, and as usual
        with paddle.no_grad():
            one_pass(network, train)
        mode(), one_pass(network, train, optimizer), one_pass(network, test)


def with_looks_at_other_data(network, optimizer):
    train, test = loader_of(usual(T.Grayscale(3))), loader_of(usual(), CLASSES[::-1])
    for _ in range(2):
        for x, y in train:
            nn.functional.cross_entropy(network(x), y).backward()
            optimizer.step(), optimizer.clear_grad()
            for x, y in test:  # with gradients, as for an adversarial example
                nn.functional.cross_entropy(network(x), y).backward(), optimizer.clear_grad()
            network(next(iter(other_loader()))[0])


def with_unlabelled_data(network, optimizer):
    labelled, unlabelled = loader_of(usual()), other_loader()
    for _ in range(3):
        for (x, y), (z, _) in zip(labelled, unlabelled, strict=True):
            (nn.functional.cross_entropy(network(x), y) + network(z).mean()).backward()
            optimizer.step(), optimizer.clear_grad()


def with_a_second_phase(network, optimizer):
    train = loader_of(usual(T.Grayscale(3)))
    one_pass(network, train, optimizer), one_pass(network, loader_of(usual()))
    one_pass(network, train, sgd(network))


@pytest.mark.parametrize(
    "script",
    [
        after_another_data_set,
        after_an_evaluation_of_another,
        with_a_look_at_the_training_data,
        with_looks_at_other_data,
        with_unlabelled_data,
        with_a_second_phase,
    ],
)
def test_the_model_has_the_data_that_it_ended_with(store, script):
    mlflow.paddle.autolog(log_loops=True)
    folder()
    with mlflow.start_run():
        script(network := classifier(), sgd(network))
    served, images = mlflow.pyfunc.load_model(store.model_uri), [picture(1), picture(2)]
    assert_close(served.predict(images), expected(network, usual(), images))
    assert list(served.predict(images, {"output": "probabilities"})) == CLASSES


@pytest.mark.parametrize("is_new", [True, False])
def test_a_phase_on_unknown_data_keeps_no_earlier_transform(store, is_new):
    mlflow.paddle.autolog(log_loops=True)
    folder()
    with mlflow.start_run():
        one_pass(network := classifier(), loader_of(usual()), optimizer := sgd(network))
        optimizer = sgd(network) if is_new else optimizer
        one_pass(network, loader_of(usual()), optimizer, lambda x: x * 2)
    with pytest.raises(mlflow.MlflowException, match="takes tensors only"):
        mlflow.pyfunc.load_model(store.model_uri).predict([picture()])


def test_a_mask_that_the_network_gets_is_no_label(store):
    class Masked(nn.Linear):
        def forward(self, x, mask):
            return nn.Linear.forward(self, x * mask)

    mlflow.paddle.autolog(log_loops=True)
    network, ones = Masked(4, 3), np.ones_like(X)
    data, optimizer = paddle.io.TensorDataset([X, integers(3, 8), ones]), sgd(network)
    with mlflow.start_run():
        for x, y, mask in paddle.io.DataLoader(data, batch_size=4):
            nn.functional.cross_entropy(network(x, mask), y).backward(), optimizer.step()
    found = mlflow.pyfunc.load_model(store.model_uri).predict([X, ones], {"output": "labels"})
    assert found.tolist() == live(network, X, ones).argmax(1).tolist()


def squared(scores, target):
    return ((scores - target) ** 2).mean()


def one_class(scores, target):
    return F.cross_entropy(scores, target.argmax(1))


def with_logits(scores, target):
    return F.binary_cross_entropy_with_logits(scores, target, pos_weight=paddle.ones([3]))


@pytest.mark.parametrize(
    ("first", "later", "task"),
    [
        (with_logits, None, "multilabel"),
        (lambda scores, y: F.binary_cross_entropy(F.sigmoid(scores), y), None, "multilabel"),
        (squared, F.smooth_l1_loss, "regression"),
        (lambda scores, y: F.l1_loss(scores, y) + one_class(scores, y), None, "auto"),
        (with_logits, one_class, "auto"),
    ],
)
def test_the_loss_tells_the_task_if_it_is_of_one_kind(store, said, first, later, task):
    mlflow.paddle.autolog(log_loops=True)
    optimizer, target = sgd(network := mlp()), paddle.to_tensor(np.float32(floats(8, 3) > 0))
    with mlflow.start_run():
        for loss_of in [first] * 3 + [later or first] * 3:
            penalty = sum(weight.square().sum() for weight in network.parameters())
            (loss_of(network(paddle.to_tensor(X)), target) / 2 + 0.01 * penalty).backward()
            optimizer.step(), optimizer.clear_grad()
    served, scores = mlflow.pyfunc.load_model(store.model_uri), paddle.to_tensor(live(network, X))
    assert (served.model_config["task"], said) == (task, [])
    if task == "regression":
        with pytest.raises(MlflowException, match="trained for regression"):
            served.predict(X, params={"output": "labels"})
    else:
        wanted = F.sigmoid(scores) if task == "multilabel" else F.softmax(scores)
        assert_close(served.predict(X, params={"output": "probabilities"}), wanted.numpy())


def test_lbfgs_and_a_tensor_that_is_no_network(store):
    point = paddle.create_parameter([2], "float32")
    optimizer = paddle.optimizer.LBFGS(0.1, max_iter=3, parameters=[point])

    def closure():
        optimizer.clear_grad()
        (loss := (point - 3).square().sum()).backward()
        return loss

    losses = [optimizer.step(closure).item() for _ in range(3)]
    mlflow.end_run()
    assert store.values("loss") == losses


def test_a_failure_and_a_divergence_in_the_scripts_run(store, said):
    with pytest.raises(KeyError), mlflow.start_run():
        loop(network := nn.Linear(4, 1), optimizer := sgd(network), 2)
        loop(network, optimizer, 1, call=lambda x: network(x) * math.inf)
        raise KeyError("mine")
    tags = store.run.data.tags
    assert (tags["paddle.diverged_at_step"], tags["paddle.error"]) == ("2", "KeyError: 'mine'")
    assert (store.run.info.status, len(said)) == ("FAILED", 1)


@pytest.mark.long
@pytest.mark.parametrize(
    ("then", "hints"),
    [("", 1), ("mlflow.log_metric('loss', 1)", 0), ("mlflow.paddle.Tracker().finish()", 0)],
)
def test_with_it_off_a_script_that_logged_nothing_gets_one_hint(store, then, hints):
    code = f"""
        import mlflow, paddle
        mlflow.paddle.autolog()
        network = paddle.nn.Linear(4, 3)
        optimizer = paddle.optimizer.Adam(parameters=network.parameters())
        with mlflow.start_run():
            mlflow.log_params({{"rate": 1}})
            for _ in range(3):
                network(paddle.ones([2, 4])).sum().backward(), optimizer.step()
            {then}
    """
    assert jobs.run(code).stderr.count("log_loops=True") == hints


def test_a_copy_that_is_fine_tuned_afterwards_is_a_training_of_its_own(store, said):
    mlflow.paddle.autolog(log_loops=True)
    loop(network := nn.Linear(4, 1), sgd(network))
    losses = loop(tuned := copy.deepcopy(network), sgd(tuned, 0.1), 4)
    mlflow.paddle.autolog(disable=True)
    assert (store.values("loss", store.runs()[1]), said) == (losses, [])
    for model, trained in zip(store.models(), (network, tuned), strict=True):
        assert_serves(model.model_uri, trained)


def test_copies_without_an_outer_optimizer_do_not_make_runs_without_end(store, said):
    network = nn.Linear(4, 1)
    for _ in range(15):
        loop(learner := copy.deepcopy(network), sgd(learner), 1)
    mlflow.paddle.autolog(disable=True)
    assert len(store.runs()) == 10 and len(said) == 1 and "deepcopy" in said[0]


def test_a_copy_that_is_taken_for_an_inner_loop_is_not_dropped_in_silence(store, said):
    _waiting = sgd(network := nn.Linear(4, 1))
    loop(learner := copy.deepcopy(network), sgd(learner))
    mlflow.paddle.autolog(disable=True)
    assert store.runs() == [] and len(said) == 1 and "deepcopy" in said[0]


@pytest.mark.parametrize(
    ("ending", "code", "status"),
    [
        ("sys.exit(1)", 1, "FAILED"),
        ("try: exit('bad')\nfinally: print()", 1, "FAILED"),
        ("try: sys.exit(1)\nexcept SystemExit: pass", 0, "FINISHED"),
        ("sys.exit(0)", 0, "FINISHED"),
    ],
)
def test_the_scripts_exit_status_is_the_runs(store, ending, code, status):
    script = """
import sys, mlflow, paddle
mlflow.paddle.autolog(log_loops=True, log_models=False)
network = paddle.nn.Linear(4, 1)
optimizer = paddle.optimizer.SGD(parameters=network.parameters())
network(paddle.ones([2, 4])).mean().backward(), optimizer.step()
"""
    jobs.run(script + ending, status=code)
    assert store.run.info.status == status
