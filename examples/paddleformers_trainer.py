"""A tiny Llama learns to count."""

import tempfile

import mlflow
import numpy as np
import paddle
from paddleformers.trainer import Trainer, TrainingArguments
from paddleformers.transformers import LlamaConfig, LlamaForCausalLM


class Counting(paddle.io.Dataset):
    def __len__(self):
        return 64

    def __getitem__(self, index):
        numbers = np.arange(index, index + 7) % 16
        return {"input_ids": numbers[:-1], "labels": numbers[1:]}


mlflow.paddle.autolog()

config = LlamaConfig(
    vocab_size=16,
    hidden_size=16,
    intermediate_size=32,
    num_hidden_layers=1,
    num_attention_heads=2,
    num_key_value_heads=2,
    fuse_rms_norm=False,  # the fused kernel needs a GPU
)
arguments = TrainingArguments(
    output_dir=tempfile.mkdtemp(),
    device="cpu",
    amp_master_grad=False,
    learning_rate=0.02,
    max_steps=40,
    logging_steps=10,
)
Trainer(model=LlamaForCausalLM(config), args=arguments, train_dataset=Counting()).train()

model = mlflow.pyfunc.load_model(mlflow.last_logged_model().model_uri)
print("After 3 4 5 comes", model.predict({"input_ids": [[3, 4, 5]]})[0, -1].argmax())
