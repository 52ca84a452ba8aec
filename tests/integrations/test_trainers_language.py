"""How a language model is stored, with and without LoRA."""

import importlib
import json
import pickle
import shutil
from pathlib import Path

import mlflow
import numpy as np
import paddle
import pytest
from mlflow.exceptions import MlflowException
from training import assert_close, integers

from mlflow_paddle_autolog import cli
from mlflow_paddle_autolog.export import process
from mlflow_paddle_autolog.serving.language import shards

IDS = integers(200, 2, 7) + 3
only_formers = pytest.mark.parametrize("lm", ["paddleformers"], indirect=True)
only_nlp = pytest.mark.parametrize("lm", ["paddlenlp"], indirect=True)


@pytest.fixture(params=["paddlenlp", "paddleformers"])
def lm(request):
    pytest.importorskip(request.param)
    return importlib.import_module("language_models")


def saved(lm, network, path="model", config=None, **options):
    mlflow.paddle.save_model(network, path, **{"tokenizer": lm.tokenizer(), **options})
    return mlflow.pyfunc.load_model(path, model_config=config)


def stored(path="model"):
    return mlflow.models.Model.load(path).flavors["paddle"]["pretrained"]


def size(folder):
    return sum(path.stat().st_size for path in Path(folder).rglob("*.safetensors"))


def weights(network):
    return [each.numpy() for each in network.parameters()]


def assert_same(found, expected):
    for one, other in zip(weights(found), weights(expected), strict=True):
        assert one.dtype == other.dtype and one.tobytes() == other.tobytes()


def assert_answers(lm, served, live):
    assert_close(served.predict(IDS), lm.logits(live, IDS))
    assert lm.chat(served) == lm.reply(live) != ""


def test_a_training_gives_a_model_that_its_suite_opens(lm, store, said, monkeypatch):
    monkeypatch.setattr(process._pool, "lend", None)  # nothing is traced
    monkeypatch.setattr(process, "start", None)
    mlflow.paddle.autolog(log_input_examples=True)
    lm.trainer(live := lm.network()).train()
    served = mlflow.pyfunc.load_model(store.model_uri)
    assert_answers(lm, served, live)
    assert served.metadata.metadata == {"task": "llm/v1/chat"} and said == []
    assert "messages" in served.metadata.signature.inputs.input_names()
    assert served.input_example["prompt"].startswith("<s>u:Who")
    folder = Path(mlflow.artifacts.download_artifacts(store.model_uri, dst_path="copy"))
    assert f"\n{lm.SUITE}==" in (folder / "requirements.txt").read_text()
    assert not list(folder.glob("model.*")) and not list(folder.rglob("*.metadata"))
    assert_same(lm.models.AutoModelForCausalLM.from_pretrained(str(folder / "pretrained")), live)
    opened = lm.models.AutoTokenizer.from_pretrained(str(folder / "pretrained"))
    assert opened.chat_template and opened("a 一")["input_ids"] == lm.ids_of("a 一")

    again = mlflow.paddle.load_model(store.model_uri)
    assert type(again) is type(live) and not again.training
    assert_same(again, live)
    assert_same(mlflow.paddle.load_weights(lm.network(seed=1), store.model_uri), live)
    assert_answers(lm, saved(lm, again, tokenizer=None), live)


def test_logging_changes_neither_the_network_nor_the_random_numbers(lm):
    live = lm.with_lora(lm.loaded())
    live.train()
    before, config = weights(live), live.config.to_dict()
    name = int(paddle.nn.Linear(1, 1).full_name().rpartition("_")[2])
    paddle.seed(5)
    for form in ("merged", "adapter", "with_base"):
        mlflow.paddle.save_model(live, form, lora_weights=form, tokenizer=lm.tokenizer())
    drawn = paddle.rand([3]).tolist()
    paddle.seed(5)
    assert drawn == paddle.rand([3]).tolist() and live.training and live.config.to_dict() == config
    assert paddle.nn.Linear(1, 1).full_name() == f"linear_{name + 1}"
    assert all(map(np.array_equal, weights(live), before))


@only_formers
@pytest.mark.parametrize(
    ("family", "is_tied"),
    [("Llama", True), ("Llama", False), ("Ernie4_5", True), ("Phi3", False), ("Gemma3Text", True)],
)
def test_the_files_are_the_suites_own_in_hugging_faces_layout(
    lm, family, is_tied, monkeypatch, said
):
    from safetensors.numpy import load_file

    def files_in(folder):
        return {
            k: v for file in Path(folder).glob("*.safetensors") for k, v in load_file(file).items()
        }

    monkeypatch.setattr(shards, "SHARD_SIZE", 20_000)
    live = lm.network(family, tie_word_embeddings=is_tied)
    served = saved(lm, live)
    assert said == []
    assert_answers(lm, served, live)
    live.save_pretrained("suites")
    ours, theirs = files_in("model/pretrained"), files_in("suites")
    assert theirs.keys() - {"lm_head.weight"} <= ours.keys() <= theirs.keys()
    assert all(np.array_equal(ours[key], theirs[key]) for key in ours)
    assert len(list(Path("model/pretrained").glob("*.safetensors"))) > 3
    assert sum(each.nbytes for each in ours.values()) == sum(each.nbytes for each in weights(live))
    assert_same(
        mlflow.paddle.load_weights(lm.network(family, 1, tie_word_embeddings=is_tied), "model"),
        live,
    )


@only_formers
def test_a_class_that_would_load_other_weights_is_not_trusted(lm):
    live = lm.network("Gemma3Text", tie_word_embeddings=False)  # its rules always tie them
    with pytest.raises(MlflowException, match=r"would load lm_head\.weight otherwise"):
        saved(lm, live, task="llm/v1/chat")


@only_nlp
def test_gpt_and_an_encoder_with_a_decoder(lm):
    gpt = lm.network("GPT", hidden_dropout_prob=0, attention_probs_dropout_prob=0)
    assert_answers(lm, saved(lm, gpt), gpt)
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2}
    config = lm.models.T5Config(
        len(lm.VOCABULARY), decoder_start_token_id=0, eos_token_id=2, **sizes
    )
    t5 = lm.models.T5ForConditionalGeneration(config)
    for weight in t5.parameters():
        weight.set_value(paddle.randn(weight.shape))
    served = saved(lm, t5, "t5")
    assert served.predict("Hello", {"max_tokens": 12}).tolist() == [lm.reply(t5, "Hello")]
    found = served.predict({"input_ids": IDS, "decoder_input_ids": IDS[:, :3]})
    assert_close(found, lm.logits(t5, IDS, decoder_input_ids=IDS[:, :3]))


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_half_precision_is_stored_as_it_is_and_serves_on_a_cpu(lm, dtype, monkeypatch):
    monkeypatch.setattr("mlflow_paddle_autolog.serving.language.weights._PART_SIZE", 1000)
    live, wide = lm.network(), lm.network()
    live.to(dtype=dtype)
    for one, other in zip(wide.parameters(), live.parameters(), strict=True):
        one.set_value(other.astype("float32"))
    assert_answers(lm, saved(lm, live), wide)
    assert size("model") < 1.05 * sum(each.nbytes for each in weights(live))
    assert_same(mlflow.paddle.load_model("model", dtype=dtype), live)
    (other := lm.network(seed=1)).to(dtype=dtype)
    assert_same(mlflow.paddle.load_weights(other, "model"), live)


@pytest.mark.parametrize("form", ["with_base", "merged", "adapter"])
def test_each_form_of_lora_answers_as_the_live_network(lm, store, said, form):
    mlflow.paddle.autolog(lora_weights=form)
    live = lm.with_lora(lm.loaded(), is_trained=False)
    lm.trainer(live).train()
    assert lm.reply(live) != lm.reply(lm.loaded())
    assert_answers(lm, mlflow.pyfunc.load_model(store.model_uri), live)
    expected = {"lora.r": "4", "lora.alpha": "12", "lora.base_model": str(Path("base").absolute())}
    assert store.run.data.params.items() >= expected.items() <= store.model.params.items()
    folder = Path(mlflow.artifacts.download_artifacts(store.model_uri, dst_path="copy"))
    assert (stored(folder)["lora_weights"], said) == (form, [])
    assert (size(folder / "pretrained") > 0, size(folder / "adapter") > 0) == (
        form != "adapter",
        form != "merged",
    )

    plain = mlflow.paddle.load_weights(lm.loaded(), store.model_uri)
    assert_close(lm.logits(plain, IDS), lm.logits(live, IDS))
    again = mlflow.paddle.load_model(store.model_uri)
    if form == "merged":
        assert type(again) is type(live.model)
        return
    assert_same(again, live)
    assert_same(mlflow.paddle.load_weights(lm.with_lora(lm.loaded()), store.model_uri), live)
    with pytest.raises(MlflowException, match="its LoRA has the scaling 3"):
        mlflow.paddle.load_weights(lm.with_lora(lm.loaded(), lora_alpha=4), store.model_uri)
    by_suite = lm.peft.LoRAModel.from_pretrained(lm.loaded(), str(folder / "adapter"))
    assert_close(lm.logits(by_suite, IDS), lm.logits(live, IDS))
    if form == "with_base":
        assert_same(lm.loaded(str(folder / "pretrained")), lm.loaded())
    else:
        mlflow.paddle.save_model(again, "again", lora_weights=form)
        assert stored("again")["base"] == stored(folder)["base"]


@pytest.mark.parametrize("form", ["with_base", "merged", "adapter"])
@pytest.mark.parametrize(
    "settings",
    [{"rslora": True}, {"trainable_modules": [".*embed_tokens.*", ".*norm.*"]}],
    ids=lambda s: min(s),
)
def test_other_settings_of_lora(lm, said, settings, form):
    live = lm.with_lora(lm.loaded(), **settings)
    assert_answers(lm, saved(lm, live, lora_weights=form), live)
    assert (stored()["lora_weights"], said) == (form, [])


@only_formers
@pytest.mark.parametrize("form", ["with_base", "merged", "adapter"])
def test_lora_on_weights_that_are_fused(lm, form):
    live = lm.with_lora(lm.loaded(family="Ernie4_5"), target_modules=[".*_proj"])
    assert_answers(lm, saved(lm, live, lora_weights=form), live)


def test_an_adapter_refuses_another_base_and_finds_one_that_has_moved(lm):
    live = lm.with_lora(lm.loaded())
    saved(lm, live, lora_weights="adapter")
    shutil.move("base", "moved")
    with pytest.raises(MlflowException, match=r"only an adapter.*`base_model`"):
        mlflow.pyfunc.load_model("model")
    lm.loaded("other", seed=1)
    with pytest.raises(MlflowException, match=r"trained on other weights than those of other"):
        mlflow.pyfunc.load_model("model", model_config={"base_model": "other"})
    with pytest.raises(MlflowException, match="other weights than those of this network"):
        mlflow.paddle.load_weights(lm.with_lora(lm.loaded("other")), "model")
    assert_answers(
        lm, mlflow.pyfunc.load_model("model", model_config={"base_model": "moved"}), live
    )
    assert_same(mlflow.paddle.load_model("model", base_model="moved"), live)


@only_formers
def test_an_adapters_base_may_be_a_name_that_the_suite_looks_up(lm, said, monkeypatch):
    lm.loaded("hub/maker/base")
    monkeypatch.setenv("PF_HOME", str(Path("hub").absolute()))
    base = lm.models.LlamaForCausalLM.from_pretrained("maker/base", download_hub="aistudio")
    assert_answers(lm, saved(lm, live := lm.with_lora(base), lora_weights="adapter"), live)
    assert (stored()["base"]["name"], stored()["base"]["options"]) == (
        "maker/base",
        {"download_hub": "aistudio"},
    )
    (weight := live.parameters()[0]).set_value(weight * 1.1)
    saved(lm, live, "changed", lora_weights="adapter")
    assert len(said) == 1 and "has other weights than maker/base" in said[0]


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        ("unnamed", "has no name"),
        ("changed", "has other weights than"),
        ("merged", "merging"),
        ("gone", "not on this machine"),
    ],
)
def test_an_adapter_that_would_not_be_enough_gets_its_base(lm, said, case, reason):
    live = lm.with_lora(
        lm.network() if case == "unnamed" else lm.loaded(), merge_weights=case == "merged"
    )
    if case == "changed":
        (weight := live.parameters()[0]).set_value(weight * 1.1)
    elif case == "gone":
        shutil.rmtree("base")
    elif case == "merged" and hasattr(live, "merge"):
        live.merge()
    served = saved(lm, live, lora_weights="adapter")
    assert len(said) == 1 and reason in said[0] and stored()["lora_weights"] == "with_base"
    assert_answers(lm, served, live)
    assert_answers(lm, saved(lm, live, "merged", lora_weights="merged"), live)


@pytest.mark.parametrize("way", ["forward", "hook", "layer", "fewer layers", "config", "onnx"])
def test_what_the_config_does_not_make_is_traced(lm, said, way):
    live, options = lm.network(), {"export_onnx": way == "onnx", "input_example": IDS}
    inner = live.sublayers()[0]
    if way == "forward":

        class Doubled(type(live)):
            def forward(self, input_ids):
                return super().forward(input_ids)[0] * 2

        live = Doubled(live.config)
    elif way == "hook":
        inner.norm.register_forward_post_hook(lambda layer, inputs, output: output * 2)
    elif way == "layer":
        inner.norm = paddle.nn.Tanh()
    elif way == "config":
        live.config.update(
            {"rope_theta": 50.0, "rope_parameters": {"rope_theta": 50.0, "rope_type": "default"}}
        )
    elif way == "fewer layers":
        inner.layers = inner.layers[:1]
    mlflow.paddle.save_model(live, "model", **options)
    assert way == "onnx" or said[0].startswith("The model gives logits and no replies, because ")
    assert_close(mlflow.pyfunc.load_model("model").predict(IDS), lm.logits(live, IDS))
    with pytest.raises(MlflowException, match="cannot be stored as a language model"):
        saved(lm, live, "asked", task="llm/v1/chat", **options)


@only_formers
def test_an_adapter_that_is_switched_off_or_merged_is_not_taken_for_another(lm):
    saved(lm, live := lm.with_lora(lm.network()))
    with pytest.raises(MlflowException, match="is not the LoRAModel"):
        saved(lm, live.model, "inner", task="llm/v1/chat")
    live.merge()
    with pytest.raises(MlflowException, match="Unmerge it first"):
        mlflow.paddle.load_weights(live, "model")
    live.disable_lora()
    with pytest.raises(MlflowException, match="switched off"):
        saved(lm, live, "off", task="llm/v1/chat")


@only_formers
def test_a_network_with_the_keys_of_paddlefleet(lm):
    """That package needs a GPU. Its networks have their class's rules, and keys of their own."""

    kind, live = lm.models.LlamaForCausalLM, lm.network(tie_word_embeddings=False)

    class Fleets(kind):
        @classmethod
        def _gen_aoa_config(cls, config):
            rules = kind._gen_aoa_config(config)["aoa_statements"][:-1]
            return {"aoa_statements": [*rules, "lm_head.weight -> head.weight"]}

        @classmethod
        def _gen_inv_aoa_config(cls, config):
            rules = kind._gen_inv_aoa_config(config)["aoa_statements"][:-1]
            return {"aoa_statements": [*rules, "head.weight -> lm_head.weight"]}

    built = paddle.nn.LayerDict({"model": live.model, "head": live.lm_head})
    built.config = built.config_to_save = live.config
    built._gen_aoa_config = Fleets._gen_aoa_config
    assert_answers(lm, saved(lm, built), live)


@only_formers
@pytest.mark.parametrize("has_lora", [False, True])
def test_the_best_weights_that_the_trainer_fails_to_load(lm, store, has_lora):
    mlflow.paddle.autolog()
    live, seen = lm.with_lora(lm.loaded()) if has_lora else lm.loaded(), []

    class Worsening(lm.api.Trainer):
        def evaluate(self, *args, **kwargs):
            seen.append(lm.logits(live, IDS))
            self.log(scores := {"eval_loss": len(seen)})
            return scores

    every = dict.fromkeys(["evaluation_strategy", "save_strategy"], "steps")
    lm.trainer(
        live, Worsening, eval_steps=1, save_steps=1, load_best_model_at_end=True, **every
    ).train()
    assert_close(mlflow.pyfunc.load_model(store.model_uri).predict(IDS), seen[0])
    assert [each.step for each in store.model.metrics if each.key == "eval_loss"] == [1]


@only_formers
def test_what_the_trainer_saves_by_default_needs_the_config_of_its_base(lm):
    (trainer := lm.trainer(live := lm.loaded())).train()
    trainer.save_model("parts")
    with pytest.raises(MlflowException, match="last_fc_to_hf=True"):
        mlflow.paddle.save_model("parts", "model")
    assert_answers(
        lm, saved(lm, "parts", tokenizer=None, model_config={"base_model": "base"}), live
    )
    trainer.save_model("whole", last_fc_to_hf=True)
    assert_answers(lm, saved(lm, "whole", "other", tokenizer=None), live)


@only_formers
def test_a_head_that_is_no_longer_tied(lm):
    live = lm.network(tie_word_embeddings=True)
    live.lm_head.weight = paddle.create_parameter(live.lm_head.weight.shape, "float32")
    assert_answers(lm, saved(lm, live), live)


def test_a_task_asks_for_a_graph_and_a_graph_does_not_chat(lm, said):
    live = lm.network()
    served = saved(lm, live, task="tensors", input_example=["ab"])
    assert_close(served.predict(["ab"]), lm.logits(live, [lm.ids_of("ab")]))
    assert "no replies" not in str(said) and not Path("model/pretrained").exists()
    saved(lm, live, "chat")
    with pytest.raises(MlflowException, match="cannot be 'multiclass', because it generates"):
        mlflow.pyfunc.load_model("chat", model_config={"task": "multiclass"})


@pytest.mark.parametrize("form", [None, "with_base", "merged", "adapter"])
def test_a_folder_is_registered_without_being_loaded(lm, store, form, monkeypatch):
    live = lm.with_lora(lm.loaded(), base_model_name_or_path="base") if form else lm.loaded()
    live.save_pretrained("output")
    if not form:
        lm.save_tokenizer("output")
    Path("output/training_args.bin").write_text("hunter2")
    config = json.loads(Path("output/config.json").read_text()) | {"hub_token": "hunter2"}
    Path("output/config.json").write_bytes(
        json.dumps(config, indent=1).replace("\n", "\r\n").encode("utf-8-sig")
    )
    before = sorted(Path("output").iterdir())
    with monkeypatch.context() as saving:
        saving.setattr(lm.models.PretrainedModel, "from_pretrained", None)
        info = mlflow.paddle.log_model(
            "output", name="m", registered_model_name=store.experiment,
            lora_weights=form or "with_base", input_example={"messages": lm.HELLO},
        )  # fmt: skip
    assert_answers(lm, mlflow.pyfunc.load_model(f"models:/{store.experiment}/1"), live)
    assert (
        store.model.params.get("lora.r") == (form and "4")
        and sorted(Path("output").iterdir()) == before
    )
    folder = Path(mlflow.artifacts.download_artifacts(info.model_uri))
    assert not [p for p in folder.rglob("*") if p.is_file() and b"hunter2" in p.read_bytes()]


@only_formers
def test_a_folder_that_is_no_whole_language_model_is_refused(lm):
    def refused(message, folder="base"):
        with pytest.raises(MlflowException, match=message):
            mlflow.paddle.save_model(folder, "model")
        assert not Path("model").exists()

    lm.with_lora(lm.loaded()).save_pretrained("adapter")
    refused("neither a network nor a folder", "absent")
    refused("base, which has no name, is not on this machine", "adapter")
    config = Path("base/config.json").read_text()
    for old, new, message in [
        ("ForCausalLM", "Model", "has no language model LlamaModel"),
        ('layers": 2', 'layers": 3', "do not fit"),
        ('size": 48', 'size": 40', r"is \(48, 32\), and by its config would be \(40, 32\)"),
        ("{", "[", "config.json cannot be read"),
    ]:
        Path("base/config.json").write_text(config.replace(old, new))
        refused(message)
    Path("base/config.json").write_text(config)
    [shard] = Path("base").glob("*.safetensors")
    shard.write_bytes(shard.read_bytes()[:-9])
    refused("safetensors is missing, damaged")


def test_a_loaded_model_outlives_its_folder_and_pickles(lm):
    served = saved(lm, live := lm.with_lora(lm.network()))
    shutil.rmtree("model")
    assert_answers(lm, pickle.loads(pickle.dumps(served)), live)


@pytest.mark.parametrize("way", ["evaluated", "never evaluated", "no fork"])
def test_samples_show_what_the_model_answers(lm, store, said, request, way):
    if way == "no fork":
        request.getfixturevalue("no_fork")
    mlflow.paddle.autolog(log_samples=3, model_config={"max_tokens": 9})
    evaluation = (
        {} if way == "never evaluated" else {"evaluation_strategy": "steps", "eval_steps": 1}
    )
    lm.trainer(lm.network(), **evaluation).train()
    table = json.loads(store.file("evaluation/samples/answers.json").read_text())
    assert (table["columns"], len(table["data"]), said) == (["prompt", "expected", "answer"], 3, [])
    served = mlflow.pyfunc.load_model(store.model_uri)
    for number, (prompt, expected, answer) in enumerate(table["data"]):
        assert f"Who {number}?" in prompt and prompt.endswith("a:") and expected == "Paddy"
        assert answer == lm.said(
            served.predict([{"messages": [{"role": "user", "content": f"Who {number}?"}]}])[0]
        )


def test_the_best_weights_of_a_tracker(lm, store):
    live = lm.with_lora(lm.loaded())
    expected = lm.logits(live, IDS)
    with mlflow.paddle.Tracker(live, model_weights="best", lora_weights="adapter") as tracker:
        tracker.log_eval({"loss": 1}, 0)
        for weight in (p for p in live.parameters() if not p.stop_gradient):
            weight.set_value(weight * 2)
        tracker.log_eval({"loss": 2}, 1)
        info = tracker.log_model(tokenizer=lm.tokenizer())
    assert "base" in info.flavors["paddle"]["pretrained"] and store.run.data.params["lora.r"] == "4"
    assert_close(mlflow.pyfunc.load_model(info.model_uri).predict(IDS), expected)


def test_the_command_answers_each_prompt_and_conversation(lm):
    saved(lm, live := lm.network())
    requests = {"messages": lm.HELLO}, {"prompt": "a" * 200}, {"prompt": "007", "max_tokens": 3}
    Path("a.jsonl").write_text("\n".join(map(json.dumps, requests)))
    Path("b.txt").write_text("007\n")
    Path("c.csv").write_text("prompt,max_tokens\n007,5\n007,\n")
    Path("d.csv").write_text("text\n007\n")
    inputs, config = ["a.jsonl", "b.txt", "c.csv", "d.csv"], '{"max_tokens": 12}'
    assert cli.main(["predict", "model", *inputs, "--model-config", config, "--to", "out"]) == 0
    chat, too_long, *others, plain = map(json.loads, Path("out").read_text().split("\n")[:-1])
    assert (lm.said(chat), too_long["line"], "error" in too_long) == (lm.reply(live), 2, True)
    expected = [lm.reply(live, "007", count) for count in (3, 12, 5, 12)]
    assert [each["choices"][0]["text"] for each in others] == expected
    assert plain["prediction"] == expected[1]
