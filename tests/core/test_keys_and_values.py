import random

import numpy as np
import pytest
from mlflow.utils.validation import _validate_metric_name

from mlflow_paddle_autolog import credentials
from mlflow_paddle_autolog.delivery import targets
from mlflow_paddle_autolog.runs import scalars
from mlflow_paddle_autolog.runs.keys import Keys


def test_any_names_get_valid_and_distinct_keys():
    generator = random.Random(0)
    names = {
        "".join(generator.choices("a_./@ \n准", k=generator.randrange(6))) for _ in range(3000)
    }
    names |= {"x" * 300, "x" * 301}
    keys = Keys().of(names)
    assert len(set(keys)) == len(names)
    for key in keys:
        _validate_metric_name(key)


@pytest.mark.parametrize(
    ("value", "number"),
    [
        (True, 1),
        (np.float16(2), 2),
        (np.ones((1, 1)), 1),
        ([3], 3),
        ("4", None),
        (np.ones(2), None),
        (None, None),
    ],
)
def test_scalars(value, number):
    assert scalars.to_number(value) == number


def test_secrets_are_told_from_settings_that_look_like_them():
    kept = {"tokenizer_name": "a", "max_tokens": 5, "pad_token_id": 0, "use_token": True}
    secret = {"hub_token": "s", "wandb_api_key": "s", "db": {"Password": "s"}}
    cleaned = credentials.without_secrets({**kept, **secret, "proxy": "http://me:s@host/?token=s"})
    assert cleaned == {**kept, "db": {}, "proxy": "http://host/?token=***"}


@pytest.mark.parametrize(
    ("uri", "stored"),
    [
        ("https://me:p/w?d@host:5000/mlflow/", "https://host:5000/mlflow"),
        ("postgresql://host/db?password=s&sslmode=require", "postgresql://host/db?sslmode=require"),
        ("postgresql://host/db?password=s@cret", "postgresql://host/db"),
        ("https://host/teams/@vision", "https://host/teams/@vision"),
        ("mysql://me:2024/a@b/c@host:3306/db", "mysql://host:3306/db"),
        ("databricks", "databricks"),
        ("sqlite:////data/me@home.db", "sqlite:////data/me@home.db"),
    ],
)
def test_uris_are_stored_without_credentials(uri, stored):
    assert targets.storable(uri) == stored


def test_what_only_sounds_like_a_secret_stays():
    kept = {"label2id": {"reset_password": 1}, "max_token": 512, "mask_token": "[MASK]"}
    assert credentials.without_secrets({**kept, "hub_token": "abc", "password": 1234}) == kept
