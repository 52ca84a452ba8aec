"""Memory and the size of the reply for a phone photo, in the environments vision and paddledet2.

The Mask R-CNN is the tests' small random one, with 10 candidates. The suite's usual 100 would
take its graph more than 24 GB.
"""

import json
import os
import subprocess
import time
from pathlib import Path

from harness import main, measure, megabytes, reset_peak

ROOT = Path(__file__).resolve().parents[1]
CONFIG = """_BASE_: [{}]
RPNHead: {{test_proposal: {{pre_nms_top_n: 200, post_nms_top_n: 200}}}}
BBoxPostProcess: {{nms: {{keep_top_k: 10}}}}
"""


def prepare():
    import mlflow
    import numpy as np
    import vision
    from PIL import Image

    vision.make_data()
    colours = Image.fromarray(np.random.default_rng(0).integers(0, 256, (6, 8, 3), "uint8"))
    colours.resize((4000, 3000), Image.BICUBIC).save("photo.jpg")
    Path("masks.yml").write_text(CONFIG.format(vision.HERE / "masks.yml"))
    tool = vision.checkout("paddledet") / "tools/infer_and_export.py"
    subprocess.run(
        [ROOT / ".venvs/paddledet2/bin/python", tool, "masks.yml", "export", "data/objects/0.png"],
        env={**os.environ, "ENABLE_FALL_BACK": "False"},
        check=True,
    )
    mlflow.paddle.save_model("export", "model", model_config={"max_mask_pixels": 10**9})


def predict(params):
    import mlflow

    model = mlflow.pyfunc.load_model("model")
    model.predict([Path("data/objects/0.png")])
    before, began = reset_peak(), time.perf_counter()
    answer = model.predict([Path("photo.jpg")], params)
    cost = f"{time.perf_counter() - began:.1f} s and {megabytes('VmHWM') - before:,.0f} MB"
    if params.get("output") == "raw":
        return f"{cost} for {len(answer['output_2'])} masks"
    return f"{cost} for {len(answer[0]['masks'])} masks, in {len(json.dumps(answer)) / 1e3:,.0f} kB"


def report():
    measure(prepare)
    print("The graph draws them:", measure(predict, {"output": "raw"}))
    for form in ("rle", "png"):
        print(f"As {form}:", measure(predict, {"threshold": 0.0, "mask_format": form}))


main(globals())
