"""Finds an export's files in a folder, which may be anyone's, and says what model they make."""

import hashlib
import shutil
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ...faults import describe
from ...parsing import UnreadableFile, decode, read_settings
from ...serving.graphs import GRAPH_SUFFIXES
from ..facts import Description, GraphFiles
from .plain_pickles import read_weights

_SETTINGS_NAMES = ("inference.yml", "infer_cfg.yml", "deploy.yaml", "inference_cls.yaml")
_MOST_LEVELS, _MOST_NAMED, _CHUNK = 3, 5, 2**22


class NoExport(Exception):
    """Its text is a whole sentence."""


@dataclass(frozen=True)
class InferenceExport:
    files: GraphFiles
    settings_file: Path | None = None
    labels: Path | None = None
    scaler: Path | None = None
    trained: Path | None = None  # the weights, under the keys by which `load_weights` finds them

    @classmethod
    def around(
        cls, weights: Path, is_allowed: Callable[[Path], object]
    ) -> "InferenceExport | None":
        """None if there is no graph beside these weights."""

        def first(paths: Iterable[Path]) -> Path | None:
            return next((path for path in paths if path.is_file() and is_allowed(path)), None)

        if (graph := first(map(weights.with_suffix, GRAPH_SUFFIXES))) is None:
            return None
        # The networks of a distillation each have a folder, and share the settings above those.
        is_part = not any(weights.parent.parent.glob("*.pdiparams"))
        near = [at / name for at in weights.parents[: 1 + is_part] for name in _SETTINGS_NAMES]
        beside = (first([weights.with_name(name)]) for name in ("label_dict.txt", "scaler.pkl"))
        return cls(GraphFiles(graph, weights), first(near), *beside)

    def settings(self) -> dict[str, Any]:
        return read_settings(self.settings_file) if self.settings_file else {}

    def digest(self) -> str:
        """The same wherever it is copied."""
        whole = hashlib.sha256()
        for path in filter(None, [*self.files, self.settings_file, self.labels, self.scaler]):
            with open(path, "rb") as file:
                while chunk := file.read(_CHUNK):
                    whole.update(chunk)
        return whole.hexdigest()[:32]

    def description(
        self, settings: Mapping[str, Any], names: list[Any] | None, warn: Callable[[str], None]
    ) -> Description:
        """`names` are the classes or a recogniser's characters, if training has told of them."""
        from .. import weights_index
        from . import settings as reading

        def write_files(folder: Path) -> None:
            kept = {"inference.yml": self.settings_file, "label_dict.txt": self.labels}
            for name, path in (kept | {"scaler.pkl": self.scaler}).items():
                if path is not None:
                    shutil.copyfile(path, folder / name)
            if self.trained is None:
                return
            try:
                weights = read_weights(self.trained)
            except Exception as error:  # a damaged pickle raises nearly anything
                reason = f"{self.trained.name} cannot be read: {describe(error)}"
                warn(f"load_weights will not work, as {reason}")
            else:
                weights_index.write(folder, weights.items())

        if self.labels and not names:
            names = reading.names_in(decode(self.labels.read_bytes()), settings)
        found = reading.describe(settings, names, has_scaler=self.scaler is not None)
        if not settings:
            reason = f"none of {', '.join(_SETTINGS_NAMES[:3])} lies beside its graph."
            found = replace(found, graph=replace(found.graph, images={"refusal": reason}))
        return replace(found, write_files=write_files, gives_results="info_params" not in settings)


def _nearest_weights(folder: Path) -> list[Path]:
    patterns = ("*/" * level + "*.pdiparams" for level in range(_MOST_LEVELS))
    # A Mac's archives have such a hidden twin of each file.
    found = ([p for p in folder.glob(each) if p.name[:2] != "._"] for each in patterns)
    return sorted(next(filter(None, found), []))


def export_in(folder: Path) -> InferenceExport | None:
    """The only one in this folder or just below it. Raises `NoExport` if it is unfit."""
    if not (found := _nearest_weights(folder)):
        if name := next((each for each in _SETTINGS_NAMES if (folder / each).exists()), None):
            raise NoExport(f"{folder} has an export's {name}, but no `.pdiparams` file of weights.")
        return None
    if (folder / "MLmodel").exists():
        raise NoExport(f"{folder} is an MLflow model already. mlflow.register_model registers it.")
    if found[1:]:
        names = ", ".join(path.relative_to(folder).as_posix() for path in found[:_MOST_NAMED])
        raise NoExport(f"{folder} holds {len(found)} exports ({names}). Name the folder of one.")
    weights, inside, blobs = found[0], folder.resolve(), found[0].resolve().parent

    def is_allowed(path: Path) -> bool:
        """A link may lead out only as in Hugging Face's cache, to where the weights lie too."""
        if not path.is_symlink():
            return True
        return (real := path.resolve()).is_relative_to(inside) or real.parent == blobs

    weights = weights.parent.resolve() / weights.name
    if not weights.is_file() or (export := InferenceExport.around(weights, is_allowed)) is None:
        raise NoExport(
            f"{folder} has no whole export: it needs {weights.name}, and beside that its graph, "
            f"{weights.stem}.json or {weights.stem}.pdmodel."
        )
    try:
        export.settings()
    except UnreadableFile as error:
        raise NoExport(str(error)) from None
    return export
