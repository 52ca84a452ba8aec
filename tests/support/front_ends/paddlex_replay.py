"""The real PaddleX parent, with a child that replays a recorded training."""

import os
import sys
from pathlib import Path

from jobs import FIXTURES, SUPPORT

sys.path.append(str(SUPPORT / "paddlets_replay"))
os.environ["PADDLE_PDX_PADDLETS_PATH"] = str(SUPPORT / "paddlets_replay")

import paddlex.repo_apis.PaddleTS_api
from paddlex.utils.config import get_config
from paddlex_folders import finished_folder

LOSS, STEPS = "loss", [0, 1]
MODELS = 1
SECTIONS = ["best"]


def train(fail=False):
    if not Path("recording").exists():
        finished_folder("recording")
    os.environ.update(REPLAY_FROM=os.path.abspath("recording"), REPLAY_FAILS="1" * fail)
    Path("dataset").mkdir(exist_ok=True)
    shipped = Path(paddlex.__file__).parent / "configs/modules/ts_classification/TimesNet_cls.yaml"
    changes = ["Global.device=cpu", "Global.dataset_dir=dataset", "Train.epochs_iters=2"]
    config = get_config(str(shipped), overrides=changes)
    config.Train.basic_config_path = str(FIXTURES / "paddlex_output/config.yaml")
    paddlex.build_trainer(config).train()
    return [Path("output", name).read_text() for name in ("train.log", "train_results.json")]
