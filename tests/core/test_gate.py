"""What the gate lets through of texts, command lines, errors and files."""

import json
import random
import string
import subprocess
import sys
import tarfile
import traceback
from pathlib import Path

import pytest
import yaml
from jobs import FIXTURES

from mlflow_paddle_autolog import gate
from mlflow_paddle_autolog.integrations.paddlex.train_log import TrainLog, progress_in


@pytest.mark.parametrize(
    ("given", "public"),
    [
        ("--lr 1e-3 --size 3,224,224 --amp --shuffle False -j4", None),
        ("-c data.yml --out=data.yml -o Global.epochs=3 -- -1", None),
        ("-p hunter2 -phunter2 hunter2", "-p *** -p*** ***"),
        ("--dsn root:hunter2@host/db --hook=https://host/hunter2", "--dsn *** --hook=***"),
        ("--password 123456 --max_token 5", "--password *** --max_token 5"),
        ("--password -hunter2 --api_key data.yml", "--password *** --api_key ***"),
        ("-o Global.name=hunter2 aHVudGVyMg==", "-o Global.name=*** ***"),
        ("-m json -m hunter2", "-m json -m ***"),
    ],
)  # fmt: skip
def test_a_command_keeps_option_names_numbers_switches_and_existing_paths(given, public):
    Path("data.yml").touch()
    found = gate.public_command([sys.executable, *given.split()])
    assert found == [sys.executable, *(public or given).split()]


def random_secret(draw):
    body = "".join(draw.choices(string.ascii_letters + string.digits, k=draw.randint(6, 30)))
    return f"q7{body}{draw.choice(['', '', '!x', '+x', '.x', '_x'])}Z"


def test_no_word_of_unknown_meaning_stays_in_a_command():
    draw = random.Random(0)
    forms = ["{}", "-p {}", "-p{}", "--x={}", "--x {}", "a.b={}", "u:{}@h/d", "https://h/{}"]
    for _ in range(300):
        secret = random_secret(draw)
        words = " ".join(draw.choices([*forms, "--lr 0.1"], k=4)).replace("{}", secret).split()
        public = gate.public_command(words)
        assert len(public) == len(words) and secret[2:8] not in str(public), words


def test_a_secret_in_a_text_is_masked_whatever_stands_around_it():
    draw = random.Random(1)
    forms = [
        *("password={}", "api_key : {}", "'hub_token': '{}'", "--db-password {}", "Bearer {}"),
        *("root:{}@db/main", "mysql://me:{}@db", "https://host/a?sig={}", "https://host/hook/{}"),
        *("PG_PASS={}", "api_key     : {}", "secret   =  {}"),
        *("hub_token: {}", "Max retries exceeded with url: /services/T1/{} (Caused by"),
        *("https://api.example.org/bot{}/send", '  File "a.py", line 1, in f\n    f("{}")'),
    ]
    for _ in range(500):
        secret = random_secret(draw)
        text = f"epoch 3: loss 0.25\n{draw.choice(forms).format(secret)}\ndone: 训练\n"
        public = gate.public_text(text)
        assert secret[2:8] not in public and public.startswith("epoch 3: loss 0.25\n"), text
        assert public.endswith("\ndone: 训练\n") and gate.public_text(public) == public, text


def test_a_growing_text_is_masked_as_a_whole_one_is():
    draw, growing, text = random.Random(2), gate.GrowingText(), ""
    pieces = [
        *("loss: 1\n", "  indented\n", "\n", "api_key=hunter2\n"),
        'Traceback:\n  File "a.py", line 1, in f\n    f("hunter2")\nOSError\n',
        "key -----BEGIN RSA PRIVATE KEY-----\nhunter2\nhunter2\n-----END RSA PRIVATE KEY-----\n",
    ]
    for _ in range(100):
        text += draw.choice(pieces)
        assert growing.public(text) == gate.public_text(text)
    assert "hunter2" not in growing.public(text)


@pytest.mark.parametrize(
    "text",
    [
        "step 10/20 - loss: 0.5 - acc: 0.9 - 12ms/step, eta: 0:01:02",
        "pad_token: [PAD], max_token: 512, tokenizer: ernie-3.0-base-zh",
        "https://paddleocr.bj.bcebos.com/PP-OCRv4/chinese/ch_PP-OCRv4_rec_train.tar",
        "https://github.com/PaddlePaddle/Paddle.git",
        "val:recall@10 paddle:3.0@sha256:abc loss:0.31,acc@1:0.92,acc@5:0.99",
        "loaded models:/digits@champion and runs:/0123abcd/model",
    ],
)
def test_ordinary_text_is_untouched(text):
    assert gate.public_text(text) == text


def test_the_secrets_of_the_process_are_masked_where_nothing_names_them(monkeypatch):
    monkeypatch.setenv("S3_SECRET", "first-word")
    monkeypatch.setattr(
        sys, "orig_argv", ["python", "--api-key", "second-word", "--name=third-word"]
    )
    assert gate.public_text("first-word second-word third-word") == "*** *** third-word"


def failing(password, word):
    subprocess.run([sys.executable, "-c", "exit(1)", "-p", word], check=bool(password))


def test_an_error_shows_no_literal_no_secret_variable_and_no_command():
    try:
        try:
            failing(
                "hunter2",  # hunter2
                """hunter3""",
            )
        except subprocess.CalledProcessError as error:
            password = "hunter2"
            raise KeyError(f"no user with {password}") from error
    except KeyError as error:
        public = gate.public_error(error, "".join(traceback.format_exception(error)))
    assert "hunter" not in public
    assert all(part in public for part in ("in failing", "exit status 1", "raise KeyError(", "-p"))


def test_settings_lose_their_secrets_and_all_else_stays_byte_for_byte(tmp_path):
    tokenizer = {"token": "hunter2", "eol_token": "NEWLINE", "id2label": {"0": "password: x"}}
    harmless = {
        "vocab.json": '{"token": 5, "password": 6, "NEWLINE": 7}',
        "vocab.txt": "password=hunter2\n",
        "config.json": '{"eos_token":  "</s>"}',
        "inference.yml": "# a note\r\nsize:   3\r\n",
    }
    (folder := tmp_path / "model").mkdir()
    for name, text in harmless.items():
        (folder / name).write_bytes(text.encode())
    (folder / "tokenizer_config.json").write_text(json.dumps(tokenizer), encoding="utf-8-sig")
    (folder / "train.YAML").write_bytes("Global:\r\n  名: 1\r\n  sk: hunter2\r\n".encode("gb18030"))
    (folder / "torn_config.json").write_text('{"api_key": "hunter2", "si')
    with tarfile.open(folder / "all.tar", "w") as archive:
        for name in ("train.YAML", "vocab.json"):
            archive.add(folder / name, f"output/{name}")
        archive.add(folder / "vocab.txt", "output/train.log")
    gate.clean_files(folder)
    assert {name: (folder / name).read_bytes().decode() for name in harmless} == harmless
    del tokenizer["token"]
    assert json.loads((folder / "tokenizer_config.json").read_bytes()) == tokenizer
    assert yaml.safe_load((folder / "train.YAML").read_bytes()) == {"Global": {"名": 1}}
    for name in ("torn_config.json", "all.tar"):
        assert b"hunter2" not in (folder / name).read_bytes()
    with tarfile.open(folder / "all.tar") as archive:
        assert archive.getnames() == ["output/train.YAML", "output/vocab.json"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "gb18030"])
def test_a_suites_log_keeps_every_line_of_progress_and_no_other(encoding):
    draw, real = random.Random(encoding), FIXTURES / "paddlex_output/train.log"
    lines = real.read_text().splitlines()
    for _ in range(20):
        lines.insert(draw.randrange(len(lines)), f"登录 {random_secret(draw)} loss: 1")
    Path("train.log").write_bytes(draw.choice(["\n", "\r\n"]).join(lines).encode(encoding))
    Path("public.log").write_text(public := progress_in(Path("train.log")), encoding="utf-8")
    assert "q7" not in public and "[Lines left out: " in public
    assert list(TrainLog().read(Path("public.log"))) == list(TrainLog().read(real)) != []
