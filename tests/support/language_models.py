"""Tiny language models of whichever suite is installed, and what they answer themselves."""

import importlib
import json
from pathlib import Path

import numpy as np
import paddle
import tokenizers
from front_ends.trainers import SUITE, Rows, api, models

peft = importlib.import_module(f"{SUITE}.peft")

SPECIAL = ["<pad>", "<s>", "</s>"]
VOCABULARY = [*SPECIAL, *sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())]
TEMPLATE = (
    "{% for m in messages %}<s>{{ m.role[0] }}:{{ m.content }}</s>{% endfor %}"
    "{% if add_generation_prompt %}<s>a:{% endif %}"
)
HELLO = [{"role": "user", "content": "Hi 你好"}]
CONTEXT = 96


def tokenizer(template=TEMPLATE):
    """One token for each byte."""
    numbers = {token: at for at, token in enumerate(VOCABULARY)}
    named = dict(zip(["pad_token", "bos_token", "eos_token"], SPECIAL, strict=True))
    if SUITE == "paddleformers":
        core = tokenizers.Tokenizer(tokenizers.models.BPE(numbers, []))
        core.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
        core.decoder = tokenizers.decoders.ByteLevel()
        return models.PreTrainedTokenizerFast(
            tokenizer_object=core, chat_template=template, **named
        )
    if not Path("vocab.json").exists():  # two ranks would write it together
        Path("vocab.json").write_text(json.dumps(numbers))
        Path("merges.txt").write_text("#version\n")
    made = models.GPTTokenizer("vocab.json", "merges.txt", unk_token="<pad>", **named)
    made.sanitize_special_tokens()
    if template:
        turn = ["<s>u:{{user}}</s><s>a:", "{{bot}}</s>"]
        query = "<s>u:{{query}}</s><s>a:" if template == TEMPLATE else template
        made.init_chat_template({"conversation": turn, "query": query})
    return made


def network(family="Llama", seed=0, **settings):
    """Its weights are large enough for its replies to follow the prompt."""
    paddle.seed(seed)
    settings = {
        "vocab_size": len(VOCABULARY), "hidden_size": 32, "intermediate_size": 48,
        "num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 8,
        "max_position_embeddings": CONTEXT, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2,
        "fuse_rms_norm": False, **settings,
    }  # fmt: skip
    config = getattr(models, f"{family}Config")(**settings)
    made = getattr(models, f"{family.removesuffix('Text')}ForCausalLM")(config)
    for weight in (each for each in made.parameters() if each.ndim == 2):
        weight.set_value(paddle.randn(weight.shape) * 0.3)
    made.eval()
    return made


def save_tokenizer(folder):
    (made := tokenizer()).save_pretrained(folder)
    if SUITE == "paddlenlp":  # whose GPTTokenizer leaves it out
        Path(folder, "chat_template.json").write_text(json.dumps(vars(made.chat_template)))


def loaded(name="base", **settings):
    """As `network`, from a folder that the suite has saved."""
    if not Path(name).exists():
        network(**settings).save_pretrained(name)
        save_tokenizer(name)
    return models.AutoModelForCausalLM.from_pretrained(name)


def with_lora(base, is_trained=True, **settings):
    settings = {"target_modules": [".*(q|v|qkv)_proj"], "r": 4, "lora_alpha": 12, **settings}
    adapted = peft.LoRAModel(base, peft.LoRAConfig(**settings))
    for weight in (p for p in adapted.parameters() if is_trained and not p.stop_gradient):
        weight.set_value(weight + paddle.randn(weight.shape) * 0.1)
    adapted.eval()
    return adapted


def ids_of(text):
    return tokenizer()(text, add_special_tokens=False)["input_ids"]


CHAT = "<s>u:Hi 你好</s><s>a:"


def reply(live, text=CHAT, count=12, **options):
    """By the suite's own `generate`."""
    live.eval()
    with paddle.no_grad():
        ids = paddle.to_tensor([ids_of(text)])
        tokens = live.generate(
            ids, attention_mask=paddle.ones_like(ids), max_new_tokens=count, **options
        )
    return tokenizer().decode(
        tokens[0][0].tolist(), skip_special_tokens=True, clean_up_tokenization_spaces=False
    )


def logits(live, ids, **others):
    live.eval()
    output = live(paddle.to_tensor(ids), **{k: paddle.to_tensor(v) for k, v in others.items()})
    return (output if isinstance(output, paddle.Tensor) else output[0]).numpy()


def said(answer):
    return answer["choices"][0]["message"]["content"]


def chat(served, **settings):
    return said(served.predict({"messages": HELLO, "max_tokens": 12, **settings}))


def rows():
    """Only the answers count, and each label is the next token."""
    for number in range(8):
        prompt, answer = ids_of(f"<s>u:Who {number}?</s><s>a:"), ids_of("Paddy</s>")
        labels = [-100] * (len(prompt) - 1) + answer
        yield {"input_ids": np.array(prompt + answer[:-1]), "labels": np.array(labels)}


def trainer(live, kind=None, **arguments):
    """`live` may be a function of the arguments, which set the ranks up."""
    settings = {
        "output_dir": "output", "device": "cpu", "max_steps": 2, "save_strategy": "no",
        "per_device_train_batch_size": 2, "learning_rate": 0.02, "disable_tqdm": True,
        "amp_master_grad": False, "report_to": ["none"], **arguments,
    }  # fmt: skip
    args = api.TrainingArguments(**settings)
    return (kind or api.Trainer)(
        model=live if isinstance(live, paddle.nn.Layer) else live(args),
        args=args,
        train_dataset=Rows(list(rows())),
        eval_dataset=Rows(list(rows())[:4]),
        tokenizer=tokenizer(),
        data_collator=lambda batch: {
            k: paddle.to_tensor(np.stack([row[k] for row in batch])) for k in batch[0]
        },
    )
