"""A language model that trains in other processes: under `paddleformers-cli`, and on two ranks."""

import importlib
import json
import os
import sys
from pathlib import Path

import jobs
import mlflow
import numpy as np
import pytest
import yaml
from servers import free_port
from training import assert_close, integers

IDS = integers(200, 2, 7) + 3
SETTINGS = {
    "stage": "SFT", "model_name_or_path": "base", "output_dir": "output", "do_train": True,
    "train_dataset_type": "messages,messages", "train_dataset_path": "a.jsonl,b.jsonl",
    "train_dataset_prob": "0.5,0.5", "eval_dataset_path": "a.jsonl", "mix_strategy": "concat",
    "max_seq_len": 64, "packing": False, "lora": True, "lora_rank": 4, "max_steps": 2,
    "logging_steps": 1, "per_device_train_batch_size": 1, "gradient_accumulation_steps": 1,
    "evaluation_strategy": "no", "report_to": "none", "wandb_api_key": "hunter2", "device": "cpu",
    "compute_type": "float32", "fp16_opt_level": "O1", "amp_master_grad": False,
    "_attn_implementation": "eager", "use_attn_mask_startend_row_indices": False,
}  # fmt: skip

UNIFIED = {"save_checkpoint_format": "unified_checkpoint"}
RANK = """
    import json, sys, mlflow, numpy as np, paddle
    import language_models as lm
    from paddle.distributed import fleet
    from paddle.distributed.fleet.meta_parallel import tensor_parallel

    way, arguments = sys.argv[1], json.loads(sys.argv[2])
    # Gloo lacks the collectives of these two ways, so each rank takes steps on its own weights.
    tensor_parallel.broadcast_input_data = lambda group, *args, **kwargs: (args, kwargs)
    paddle.distributed.ParallelEnv._device_id = 0

    class Shrinking(lm.api.Trainer):
        def training_step(self, model, *args, **kwargs):
            for weight in (each for each in model.parameters() if not each.stop_gradient):
                weight.set_value(weight * 0.5)
            return paddle.ones([])

    def network(args):
        kind = lm.models.LlamaForCausalLMPipe if way == "pipeline" else lm.models.LlamaForCausalLM
        config = lm.models.AutoConfig.from_pretrained("base")
        for name in vars(args).keys() & vars(config).keys():
            if "parallel" in name:
                setattr(config, name, getattr(args, name))
        made, whole = kind(config), np.load("whole.npz")
        for key, tensor in made.state_dict().items():
            value, rank = whole[key], paddle.distributed.get_rank()
            for axis in np.flatnonzero(np.not_equal(value.shape, tensor.shape)):
                value = np.split(value, 2, axis)[rank]
            tensor.set_value(np.ascontiguousarray(value))
        if way != "lora":
            return made
        made = lm.with_lora(made, is_trained=False, base_model_name_or_path="base")
        for weight in (each for each in made.parameters() if not each.stop_gradient):
            weight.set_value(paddle.full_like(weight, 0.4))
        return made

    trainer = lm.trainer(network, None if way == "whole" else Shrinking, save_strategy="steps",
                         save_steps=2, max_grad_norm=0, **arguments)
    trainer.train()
    if way == "whole":
        np.save(f"rank{trainer.args.process_index}", lm.logits(trainer.model, np.load("ids.npy")))
"""


@pytest.fixture
def lm(request):
    pytest.importorskip(request.param)
    return importlib.import_module("language_models")


@pytest.mark.parametrize("lm", ["paddleformers"], indirect=True)
@pytest.mark.parametrize("template", [None, "llama3"])
def test_the_suites_command_is_recorded(lm, store, said, template):
    lm.loaded(vocab_size=300, max_position_embeddings=256)
    for name in "ab":
        chat = [{"role": "user", "content": f"{name}?"}, {"role": "assistant", "content": "Paddy"}]
        Path(f"{name}.jsonl").write_text((json.dumps({"messages": chat}) + "\n") * 4)
    way = {"template": template, "max_seq_len": 200} if template else {"template_backend": "jinja"}
    Path("sft.yaml").write_text(yaml.safe_dump(SETTINGS | way))
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = jobs.command(
        "run", "--lora-weights", "adapter", "paddleformers-cli", "train", "sft.yaml",
        "learning_rate=0.05", PATH=path, CUDA_VISIBLE_DEVICES="0", MASTER_PORT=str(free_port()),
    )  # fmt: skip
    assert "mlflow-paddle: " not in done.stderr and "Could not log" not in done.stdout
    run, model = store.run, mlflow.pyfunc.load_model(store.model_uri)
    expected = {"stage": "SFT", "lora_rank": "4", "lora.alpha": "8", "learning_rate": "0.05"}
    assert run.data.params.items() >= expected.items() and store.steps("loss") == [1, 2]
    config = store.file("config.yaml").read_text()
    assert "lora_rank: 4" in config and "hunter2" not in config + str(run.data.params)
    digests = {each.dataset.name: each.dataset.digest for each in run.inputs.dataset_inputs}
    assert (
        digests.keys() == {"a.jsonl (train)", "b.jsonl (train)"} and len({*digests.values()}) == 2
    )

    live = lm.peft.LoRAModel.from_pretrained(lm.loaded(), "output")
    assert_close(model.predict(IDS), lm.logits(live, IDS))
    mlflow.paddle.save_model("output", "folder")
    assert_close(mlflow.pyfunc.load_model("folder").predict(IDS), lm.logits(live, IDS))
    assert len(said) == 1 and "which `template`" in said[0]
    prompt = lm.CHAT
    if template:
        from paddleformers.datasets.template.template import TEMPLATES

        chat = [*lm.HELLO, {"role": "assistant", "content": ""}]
        prompt = lm.tokenizer().decode(TEMPLATES[template].encode_oneturn(lm.tokenizer(), chat)[0])
        assert "start_header_id" in prompt and model.model_config["stop"] == "<|eot_id|>"
    assert_close(
        model.predict({"messages": lm.HELLO}, {"output": "raw"}),
        lm.logits(live, [lm.ids_of(prompt)]),
    )


@pytest.mark.parametrize(
    ("lm", "way", "arguments"),
    [
        ("paddleformers", "whole", {"sharding": "stage1", "split_param": False}),
        ("paddleformers", "tensor", {"tensor_model_parallel_size": 2}),
        ("paddleformers", "lora", {"tensor_model_parallel_size": 2}),
        ("paddleformers", "pipeline", {"pipeline_model_parallel_size": 2}),
        ("paddleformers", "pipeline", {"pipeline_model_parallel_size": 2, **UNIFIED}),
        ("paddlenlp", "tensor", {"tensor_parallel_degree": 2}),
        ("paddlenlp", "lora", {"tensor_parallel_degree": 2}),
    ],
    indirect=["lm"],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_two_ranks_give_one_whole_model(lm, store, way, arguments):
    live = lm.loaded(vocab_size=260, tie_word_embeddings=False)
    np.save("ids.npy", IDS)
    np.savez("whole.npz", **{key: value.numpy() for key, value in live.state_dict().items()})
    launch = f"-m paddle.distributed.launch --nproc_per_node 2 --master 127.0.0.1:{free_port()}"
    done = jobs.command(
        "run", sys.executable, *launch.split(), "--host", "127.0.0.1", jobs.script(RANK), way,
        json.dumps(arguments), PADDLE_DISTRI_BACKEND="gloo", GLOO_SOCKET_IFNAME="lo",
    )  # fmt: skip
    assert "mlflow.paddle" not in done.stdout and store.run.data.params["world_size"] == "2"
    for weight in live.parameters() if way in ("tensor", "pipeline") else ():
        weight.set_value(weight * 0.25)
    if way == "lora":
        live = lm.with_lora(live)
        for weight in (each for each in live.parameters() if not each.stop_gradient):
            weight.set_value(np.full(weight.shape, 0.1, "float32"))
    expected = np.load("rank1.npy") if way == "whole" else lm.logits(live, IDS)
    assert_close(mlflow.pyfunc.load_model(store.model_uri).predict(IDS), expected)
