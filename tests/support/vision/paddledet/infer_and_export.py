"""CONFIG FOLDER PICTURE...: saves what a random network answers in the suite, and exports it."""

import pickle
import sys
from pathlib import Path
from unittest import mock

sys.path.append(str(Path(__file__).parents[1]))

import numpy as np
import paddle
from ppdet.core.workspace import create, load_config, register
from ppdet.engine import Trainer
from ppdet.modeling.shape_spec import ShapeSpec


@register
class Tiny(paddle.nn.Layer):
    def __init__(self):
        super().__init__()
        first = paddle.nn.Conv2D(3, 8, 7, 4, 3)
        self.levels = paddle.nn.LayerList(
            [first, *(paddle.nn.Conv2D(8, 8, 3, 2, 1) for _ in "abc")]
        )
        self.out_shape = [ShapeSpec(channels=8, stride=stride) for stride in (4, 8, 16, 32)]

    def forward(self, inputs):
        found = [inputs["image"]]
        for level in self.levels:
            found.append(level(found[-1]))
        return found[1:]


config, folder, *pictures = sys.argv[1:]
trainer, random = Trainer(load_config(config), mode="test"), np.random.default_rng(0)
# The suite's own initial weights give flat maps, and the same score to every box.
for name, weight in trainer.model.named_parameters():
    if weight.ndim > 1:
        taken = weight.shape[0] if weight.ndim == 2 else np.prod(weight.shape[1:])
        spread = np.sqrt(2 / taken) * (0.1 if "delta" in name else 1)
        values = random.normal(0, spread, weight.shape).astype("float32")
        weight.set_value(np.abs(values) if "mask_fcn_logits" in name else values)
    elif "mask_fcn_logits" in name:
        weight.set_value(np.full(weight.shape, -1.5, "float32"))
trainer.model.eval()
trainer.dataset.set_images(pictures)
answers = []
for batch in create("TestReader")(trainer.dataset, 0):
    answers.append(answer := trainer.model(batch))
    if hasattr(trainer.model, "hrhrnet_head"):  # with the maps that it groups the joints from
        with mock.patch.object(trainer.model, "deploy", True):
            answer |= {"maps": trainer.model(batch)["keypoint"], "size": batch["im_shape"][0]}
plain = paddle.utils.map_structure(lambda x: x.numpy() if paddle.is_tensor(x) else x, answers)
Path("answers.pickle").write_bytes(pickle.dumps(plain))
trainer.export(folder)
