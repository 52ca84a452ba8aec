import argparse
import dataclasses

import mlflow
import pytest

from mlflow_paddle_autolog.credentials import mask_credentials
from mlflow_paddle_autolog.options import Options
from mlflow_paddle_autolog.training import Training


@dataclasses.dataclass(slots=True)
class Remote:
    host: str
    password: str


class Client:
    def __repr__(self):
        return "Client(api_key='hunter2', retries=3)"


SECRET_NAMES = [
    *("api_keys", "api_key_prod", "hf_token_write", "dbpwd", "db_pw", "jwt"),
    *("api-key", "apiKey", "X-Api-Key", "aws_access_key_id", "AWS_SECRET_ACCESS_KEY", "ak", "sk"),
    *("bos_ak", "db_pwd", "db_pass", "wandb_key", "openai.key", "hub_token", "auth", "passphrase"),
]
HARMLESS = {
    "tokenizer": "ernie", "tokenizer_name": "ernie", "key_points": "[1, 2]", "num_keypoints": "17",
    "label_key": "label", "keep_keys": "image", "key": "head_out", "task": "cls", "mask": "a",
    "search_key": "Arch.stage3_out_channels", "pred_key": "logits2", "api_key_name": "MINE",
    "ops": "[{'add_special_token': True, 'max_token': 512.0}]", "site": "http://h/?author=me",
    "ir_pass": "fuse", "user_key": "uid",
    "peak": "b", "author": "c", "pad_token": "[PAD]", "monkey": "d", "bypass": "e",
    "source": "https://host:8080/teams/@vision?page=2", "note": "a bearer of news, --lr 0.1",
}  # fmt: skip


def test_a_front_ends_secrets_reach_neither_the_store_nor_the_spool(store, spool):
    settings = {
        **dict.fromkeys(SECRET_NAMES, "hunter2"),
        "nested": [{"wandb": {"key": "hunter2hunter2hunter2hunter2"}}],
        "argv": ["train.py", "--password", "hunter2", "--lr", "0.1"],
        "command": "train.py --password hunter2 --lr 0.1",
        "header": "Bearer hunter2",
        "headers": [("Authorization", "hunter2")],
        "url": "postgresql://me:hun/ter2@host/db",
        "remote": Remote("host", "hunter2"),
        "args": argparse.Namespace(sk="hunter2", lr=0.1),
        "clients": {Client()},
        **HARMLESS,
    }
    with Training("suite", Options()) as training:
        training.begin(settings, expects_model=False)
        assert b"ter2" not in next(spool.glob("*/records")).read_bytes()
    assert store.run.data.params == {
        "nested": "[{'wandb': {}}]",
        "argv": "['train.py', '--password', '***', '--lr', '0.1']",
        "command": "train.py --password *** --lr 0.1",
        "header": "Bearer ***",
        "headers": "[('Authorization', '***')]",
        "url": "postgresql://host/db",
        "remote.host": "host",
        "args.lr": "0.1",
        "clients": "{Client(api_key=***, retries=3)}",
        **HARMLESS,
    }


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("run --api-key=abc --max-token 5", "run --api-key=*** --max-token 5"),
        ("run --use-auth --lr 1 --db_pwd 'a b'", "run --use-auth --lr 1 --db_pwd ***"),
        ("WANDB_API_KEY=abc python", "WANDB_API_KEY=*** python"),
        ('{"sk": "abc", "top_k": 3}', '{"sk": ***, "top_k": 3}'),
        ("Authorization: Basic YWJj", "Authorization: Basic ***"),
        ("cannot reach https://me:p/w?d@host/x?sig=abc&page=2", "cannot reach https://host/x?sig=***&page=2"),
        ("mysql://u:2024/Xy@h/db and pg://u:p@ss/w0rd@h/db", "mysql://h/db and pg://h/db"),
        ("password: abc, host: h", "password: ***, host: h"),
        ("run --password \\\n  abc", "run --password \\\n  ***"),
        ("http://h/?password=abc&page=2", "http://h/?password=***&page=2"),
        ("NoCredentialsError: Unable to locate them", "NoCredentialsError: Unable to locate them"),
    ],
)  # fmt: skip
def test_secrets_in_text(text, masked):
    assert mask_credentials(text) == masked


class Unprintable:
    def __repr__(self):
        raise RuntimeError("no")


def cyclic_dict():
    inner = {"size": 3}
    inner["parent"] = inner
    return inner


def nested(levels, copies=1):
    value = 1
    for _ in range(levels):
        value = {f"k{index}": value for index in range(copies)}
    return value


@pytest.mark.parametrize(
    ("bad", "problem"),
    [
        (cyclic_dict(), "'bad.parent' refers to itself"),
        (Unprintable(), "'bad' cannot be printed (RuntimeError: no)"),
        ([Unprintable()], "'bad' cannot be printed"),
        ({Unprintable(): 1}, "'bad' cannot be printed"),
        (nested(2000), "nested more than 100 levels"),
        (nested(30, copies=9), "'bad' holds more than 200,000 values"),
    ],
    ids=["cycle", "repr", "repr in a list", "repr of a key", "deep", "wide"],
)
def test_a_bad_param_costs_only_itself(store, said, bad, problem):
    with mlflow.paddle.Tracker(params={"before": 1, "bad": bad, "after": {"a": 2}}) as tracker:
        tracker.set_tags({"bad": Unprintable(), "good": 1})
    assert store.run.data.params.items() >= {"before": "1", "after.a": "2"}.items()
    assert len(said) == 1 and problem in said[0]
    assert store.run.data.tags["good"] == "1"


def test_a_long_list_is_cut_as_text(store, said):
    mlflow.paddle.Tracker(params={"ids": [7] * 10**6}).finish()
    assert (store.run.data.params["ids"], said) == (str([7] * 3000)[:6000], [])


def test_a_trackers_secrets_are_left_out_with_one_warning(store, said):
    args = argparse.Namespace(api_key="hunter2", db="root:hunter2@host/db", data={"lr": 0.1})
    with mlflow.paddle.Tracker(params=vars(args)) as tracker:
        tracker.log_params({"hub": {"token": "hunter2", "tries": 3}})
        mlflow.log_param("sort_token", "mine")
    assert store.run.data.params == {
        "db": "***@host/db", "data.lr": "0.1", "hub.tries": "3", "world_size": "1",
        "sort_token": "mine",
    }  # fmt: skip
    assert len(said) == 1 and "['api_key', 'db']" in said[0]
