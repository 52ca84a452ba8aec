"""What PaddleX's own predictor answers, for the graph inside one of our models."""

import shutil
from pathlib import Path

import mlflow
import yaml


def folder_for(uri, name, settings=None):
    """`settings` are added to the `inference.yml` that the suite wrote, if it wrote one."""
    model = Path(mlflow.artifacts.download_artifacts(uri))
    (folder := Path("for_paddlex", name)).mkdir(parents=True)
    for file in model.glob("model.[jp]*"):
        shutil.copy(file, folder / f"inference{file.suffix}")
    written = model / "inference.yml"
    own = yaml.safe_load(written.read_bytes()) if written.exists() else {}
    # PaddleX does not know this step, which does nothing to a picture.
    steps = own.get("PreProcess", {}).get("transform_ops", [])
    steps[:] = [step for step in steps if "CTCLabelEncode" not in step]
    merged = {**own, **(settings or {}), "Global": {"model_name": name}}
    (folder / "inference.yml").write_text(yaml.safe_dump(merged))
    return str(folder)


def predict(uri, name, pictures, settings=None, **options):
    import paddlex

    where = {"model_dir": folder_for(uri, name, settings), "device": "cpu"}
    predictor = paddlex.create_model(name, **where, engine_config={"run_mode": "paddle"}, **options)
    return [result for path in pictures for result in predictor.predict(str(path))]


def page_reader(detector, recognizer, **engine):
    """PaddleX's OCR pipeline, with its own settings for pages."""
    import paddlex

    def module(kind, uri, name, **settings):
        where = {"model_name": name, "model_dir": folder_for(uri, name)}
        return {"module_name": kind, **where, **settings}

    limits = {"limit_side_len": 64, "limit_type": "min", "unclip_ratio": 1.5}
    modules = {
        "TextDetection": module("text_detection", detector, "PP-OCRv4_mobile_det", **limits),
        "TextRecognition": module(
            "text_recognition", recognizer, "PP-OCRv4_mobile_rec", batch_size=6
        ),
    }
    config = {"pipeline_name": "OCR", "text_type": "general", "SubModules": modules}
    config |= {"use_doc_preprocessor": False, "use_textline_orientation": False}
    how = {"engine": "paddle_static", "engine_config": {"run_mode": "paddle", **engine}}
    return paddlex.create_pipeline(config=config, device="cpu", **how)
