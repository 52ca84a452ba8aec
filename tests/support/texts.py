"""A small tokenizer and small networks for text, which need no suite."""

import json
import random

import mlflow
import numpy as np
import paddle
from mlflow.pyfunc import scoring_server
from paddle import nn

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"abcdefghijk", "##s", "##x"]
WORDS += ["007", "7", "1", "5", "50", ".", ",", ";", "NA", "北", "京", "ann", "lee", "rome"]
TAGS = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]


def word_pieces():
    from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

    core = Tokenizer(models.WordPiece({w: i for i, w in enumerate(WORDS)}, unk_token="[UNK]"))
    core.normalizer = normalizers.BertNormalizer(lowercase=False, strip_accents=True)
    core.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    core.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    return core


def sentences(count, longest=20, seed=0, shortest=1):
    draw = random.Random(seed)
    lengths = (draw.randint(shortest, longest) for _ in range(count))
    return [" ".join(draw.choices("abcdefghijk", k=length)) for length in lengths]


class Encoder(nn.Layer):
    """Each token's vector depends on its position and on all others, but not on the padding."""

    def __init__(self):
        super().__init__()
        self.words, self.types, self.places = (nn.Embedding(n, 6) for n in (len(WORDS), 2, 64))

    def forward(self, input_ids, token_type_ids, attention_mask):
        places = self.places(paddle.ones_like(input_ids).cumsum(1) - 1)
        states = (3 * (self.words(input_ids) + self.types(token_type_ids) + places)).tanh()
        mask = attention_mask.astype("float32").unsqueeze(-1)
        return states + (states * mask).sum(1, keepdim=True) / mask.sum(1, keepdim=True)


class Classifier(nn.Layer):
    def __init__(self, place=0):
        super().__init__()
        self.encoder, self.head, self.place = Encoder(), nn.Linear(6, 3), place

    def forward(self, input_ids, token_type_ids, attention_mask):
        return self.head(self.encoder(input_ids, token_type_ids, attention_mask)[:, self.place])


class Tagger(nn.Layer):
    """Gives each word its tag from a dictionary, and takes 12 tokens."""

    def __init__(self, tagged, tags=TAGS):
        super().__init__()
        self.words, self.places = nn.Embedding(len(WORDS), len(tags)), nn.Embedding(12, 1)
        chosen = [tags.index(tagged.get(word, "O")) for word in WORDS]
        self.words.weight.set_value(np.eye(len(tags), dtype="float32")[chosen] * 5)

    def forward(self, ids):
        return self.words(ids) + self.places(paddle.ones_like(ids).cumsum(1) - 1)


def alone(network, tokenizer, *texts):
    """The network's answer for one text or one pair."""
    network.eval()
    found = tokenizer.encode(*texts)
    parts = found.ids, found.type_ids, found.attention_mask
    return network(*(paddle.to_tensor([part]) for part in parts)).numpy()[0]


def suites_answer(network, tokenizer, *texts, **options):
    network.eval()
    given = {k: paddle.to_tensor([v]) for k, v in tokenizer(*texts, **options).items()}
    with paddle.no_grad():
        found = network(**given)
    return (found[0] if isinstance(found, tuple) else found).numpy()[0]


def saved(network, tokenizer, path="model", **options):
    mlflow.paddle.save_model(network, path, tokenizer=tokenizer, **options)
    return mlflow.pyfunc.load_model(path)


def invoked(served, body, kind="application/json"):
    body = body if isinstance(body, (str, bytes)) else json.dumps(body)
    answer = scoring_server.invocations(body, kind, served, served.metadata.get_input_schema())
    return json.loads(answer.response)


def places(record):
    return [
        (each["label"], each["text"], each["start"], each["end"]) for each in record["entities"]
    ]
