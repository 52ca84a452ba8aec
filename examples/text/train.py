"""Fine-tunes MiniLM to tell praise from complaints. The registered model takes text."""

import itertools
import random

import mlflow
import paddle
from huggingface_hub import snapshot_download
from paddlenlp.datasets import MapDataset
from paddlenlp.trainer import Trainer, TrainingArguments
from paddlenlp.transformers import BertForSequenceClassification, BertTokenizer

mlflow.paddle.autolog(registered_model_name="reviews", export_onnx=True)

NAMES = {0: "complaint", 1: "praise"}
WORDS = ["awful dull broken slow terrible useless", "great lovely superb quick perfect wonderful"]
THINGS = ["The film", "Our room", "The delivery", "This phone", "The food", "Their service"]
FORMS = ["{} was {}.", "{} is really {}!", "{} turned out to be {}, as I told my friends."]
reviews = [
    (form.format(thing, word), label)
    for label, words in enumerate(WORDS)
    for form, thing, word in itertools.product(FORMS, THINGS, words.split())
]
random.Random(0).shuffle(reviews)
paddle.seed(0)

folder = snapshot_download(
    "sentence-transformers/all-MiniLM-L6-v2",
    local_dir="minilm",
    allow_patterns=["config.json", "tokenizer_config.json", "vocab.txt", "model.safetensors"],
)
tokenizer = BertTokenizer.from_pretrained(folder)
network = BertForSequenceClassification.from_pretrained(
    folder, convert_from_torch=True, use_cache=False, id2label=NAMES
)
rows = [{**tokenizer(text, max_length=64, truncation=True), "labels": n} for text, n in reviews]

arguments = TrainingArguments(
    output_dir="output",
    device="cpu",
    learning_rate=1e-4,
    num_train_epochs=1,
    evaluation_strategy="epoch",
    save_strategy="no",
    report_to="none",
)
Trainer(
    model=network,
    args=arguments,
    train_dataset=MapDataset(rows[:176]),
    eval_dataset=MapDataset(rows[176:]),
    tokenizer=tokenizer,
    compute_metrics=lambda found: {"accuracy": (found[0].argmax(1) == found[1]).mean()},
).train()
