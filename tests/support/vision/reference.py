"""What PaddleX's own predictor answers, for the graph inside one of our models."""

import shutil
from pathlib import Path

import mlflow
import yaml


def predict(uri, name, pictures, settings=None, **options):
    """`settings` are added to the `inference.yml` that the suite wrote, if it wrote one."""
    import paddlex

    model = Path(mlflow.artifacts.download_artifacts(uri))
    (folder := Path("for_paddlex")).mkdir()
    for file in model.glob("model.*"):
        shutil.copy(file, folder / f"inference{file.suffix}")
    written = model / "inference.yml"
    own = yaml.safe_load(written.read_bytes()) if written.exists() else {}
    merged = {**own, **(settings or {}), "Global": {"model_name": name}}
    (folder / "inference.yml").write_text(yaml.safe_dump(merged))
    predictor = paddlex.create_model(
        name, model_dir=str(folder), device="cpu", engine_config={"run_mode": "paddle"}, **options
    )
    return [result for path in pictures for result in predictor.predict(str(path))]
