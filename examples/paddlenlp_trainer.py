"""A tiny ERNIE learns whether a text holds the word "good"; the logged model takes text."""

import random
import tempfile
from pathlib import Path

import mlflow
from paddlenlp.datasets import MapDataset
from paddlenlp.trainer import Trainer, TrainingArguments
from paddlenlp.transformers import ErnieConfig, ErnieForSequenceClassification, ErnieTokenizer

mlflow.paddle.autolog()

folder = Path(tempfile.mkdtemp())
words = ["good", "bad", "film", "plot", "cast", "very"]
(folder / "vocab.txt").write_text("\n".join(["[PAD]", "[UNK]", "[CLS]", "[SEP]", *words]))
tokenizer = ErnieTokenizer(str(folder / "vocab.txt"))
texts = [random.choices(words, k=random.randint(2, 5)) for _ in range(240)]
rows = [{**tokenizer(" ".join(text)), "labels": int("good" in text)} for text in texts]

config = ErnieConfig(
    vocab_size=10, hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=32
)
arguments = TrainingArguments(
    output_dir=str(folder),
    device="cpu",
    learning_rate=0.005,
    num_train_epochs=4,
    logging_steps=10,
    evaluation_strategy="epoch",
)
Trainer(
    model=ErnieForSequenceClassification(config),
    args=arguments,
    train_dataset=MapDataset(rows[:200]),
    eval_dataset=MapDataset(rows[200:]),
    tokenizer=tokenizer,
).train()

model = mlflow.pyfunc.load_model(mlflow.last_logged_model().model_uri)
print(model.predict(["very good film", "bad plot"]))
