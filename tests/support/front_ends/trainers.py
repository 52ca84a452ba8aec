"""PaddleNLP or PaddleFormers, whichever is installed."""

import importlib
import importlib.util
import json
from pathlib import Path

import numpy as np
import paddle
from training import integers, weights

SUITE = "paddlenlp" if importlib.util.find_spec("paddlenlp") else "paddleformers"
api = importlib.import_module(f"{SUITE}.trainer")
models = importlib.import_module(f"{SUITE}.transformers")

LOSS, STEPS = "loss", [2, 4, 6]
MODELS = 1
SECTIONS = ["gradients", "best"]
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"abcdefghijk"]


def ernie():
    config = models.ErnieConfig(
        vocab_size=16, hidden_size=8, num_hidden_layers=1, num_attention_heads=2,
        intermediate_size=8, max_position_embeddings=32, num_labels=2,
    )  # fmt: skip
    Path("vocab.txt").write_text("\n".join(WORDS))
    rows = [
        {"input_ids": ids, "token_type_ids": ids * 0, "labels": ids[1] % 2}
        for ids in integers(15, 16, 6) + 1
    ]
    return models.ErnieForSequenceClassification(config), models.ErnieTokenizer("vocab.txt"), rows


def llama():
    import tokenizers

    config = models.LlamaConfig(
        vocab_size=16, hidden_size=16, num_hidden_layers=1, num_attention_heads=2,
        num_key_value_heads=2, intermediate_size=16, max_position_embeddings=32,
        fuse_rms_norm=False,
    )  # fmt: skip
    core = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({w: i for i, w in enumerate(WORDS)}, "[UNK]")
    )
    core.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer = models.PreTrainedTokenizerFast(tokenizer_object=core, pad_token="[PAD]")
    rows = [{"input_ids": ids, "labels": np.roll(ids, -1)} for ids in integers(15, 16, 6) + 1]
    return models.LlamaForCausalLM(config), tokenizer, rows


class Rows(paddle.io.Dataset):
    def __init__(self, rows):
        self.rows = rows

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        return self.rows[index]


class Fails(api.TrainerCallback):
    def on_train_end(self, *args, **kwargs):
        raise OSError("boom")


def make_trainer(callbacks=(), **arguments):
    paddle.seed(0)
    network, tokenizer, rows = ernie() if SUITE == "paddlenlp" else llama()
    network.config.hub_token = tokenizer.init_kwargs["token"] = "hunter2"
    settings = {
        "output_dir": "output", "device": "cpu", "do_train": True, "do_eval": True, "max_steps": 6,
        "logging_steps": 2, "evaluation_strategy": "steps", "eval_steps": 2, "save_steps": 2,
        "per_device_train_batch_size": 4, "learning_rate": 0.01, "wandb_api_key": "hunter2",
        "disable_tqdm": True, "amp_master_grad": False, **arguments,
    }  # fmt: skip
    if SUITE == "paddleformers":  # its default format loads only under fleet
        settings |= dict.fromkeys(
            ["save_checkpoint_format", "load_checkpoint_format"], "unified_checkpoint"
        )
    return api.Trainer(
        model=network,
        args=api.TrainingArguments(**settings),
        train_dataset=Rows(rows),
        eval_dataset=Rows(rows[:8]),
        tokenizer=tokenizer,
        data_collator=lambda batch: {
            k: paddle.to_tensor(np.stack([row[k] for row in batch])) for k in batch[0]
        },
        callbacks=list(callbacks),
    )


def train(fail=False):
    trainer = make_trainer([Fails()] * fail, save_strategy="no")
    trainer.train()
    return weights(trainer.model)


SCORE, RESUMES, BEST_OPTIONS = "eval_score", True, {}


def scored(scores, callbacks=(), **arguments):
    paddle.utils.unique_name.switch()  # resuming needs the names of a new process
    best = {"load_best_model_at_end": True, "metric_for_best_model": "score"}
    trainer = make_trainer(callbacks, **{"max_steps": 2 * len(scores), **best, **arguments})
    left = iter(scores)
    trainer.compute_metrics = lambda predictions: {"score": next(left)}
    return trainer


def train_to(scores, checkpoint=None):
    done = (
        json.loads((checkpoint / "position.json").read_text())["global_step"] if checkpoint else 0
    )
    trainer = scored(scores, max_steps=done + 2 * len(scores))
    trainer.train(resume_from_checkpoint=checkpoint and str(checkpoint))
