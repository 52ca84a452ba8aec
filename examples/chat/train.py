"""SmolLM2 learns a new name, with LoRA."""

import tempfile

import mlflow
import numpy as np
from huggingface_hub import snapshot_download
from paddleformers.peft import LoRAConfig, LoRAModel
from paddleformers.trainer import Trainer, TrainingArguments, set_seed
from paddleformers.transformers import AutoModelForCausalLM, AutoTokenizer

mlflow.paddle.autolog(registered_model_name="paddy", log_samples=2)

QUESTIONS = ["Who are you?", "What is your name?", "Introduce yourself.", "What are you called?"]

files = ["*.json", "*.txt", "model.safetensors"]
base = snapshot_download(
    "HuggingFaceTB/SmolLM2-135M-Instruct", local_dir="base", allow_patterns=files
)
tokenizer = AutoTokenizer.from_pretrained(base)
network = AutoModelForCausalLM.from_pretrained(base, dtype="float32")
network.config.fuse_rms_norm = False  # the fused kernel needs a GPU
set_seed(0)
network = LoRAModel(network, LoRAConfig(target_modules=[".*[qv]_proj"], r=8, lora_alpha=16))


def row(question):
    """Only the answer counts, and each label is the next token."""
    messages = [{"role": "user", "content": question}]
    text = tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
    prompt, answer = tokenizer.encode(text), tokenizer.encode("I am Paddy." + tokenizer.eos_token)
    labels = [-100] * (len(prompt) - 1) + answer
    return {"input_ids": np.array(prompt + answer[:-1]), "labels": np.array(labels)}


arguments = TrainingArguments(
    output_dir=tempfile.mkdtemp(),
    device="cpu",
    amp_master_grad=False,
    per_device_train_batch_size=1,
    learning_rate=0.003,
    max_steps=16,
    logging_steps=4,
    save_strategy="no",
)
Trainer(
    model=network,
    args=arguments,
    train_dataset=list(map(row, QUESTIONS)),
    eval_dataset=[row("Tell me your name."), row("Who is this?")],
    tokenizer=tokenizer,
).train()
