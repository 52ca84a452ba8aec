"""What must be installed where a model is served."""

import sys
from collections.abc import Callable, Collection, Iterable
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from mlflow.exceptions import MlflowException
from packaging.utils import canonicalize_name
from packaging.version import Version

from ..serving.onnx_engine import CPU, CUDA
from ..upstream import mlflow_models

INSTALL_HINT = (
    "PaddlePaddle is not installed. Install `paddlepaddle` for the CPU or `paddlepaddle-gpu` "
    "(not both), for instance through this package's extras `cpu` and `gpu`."
)
_OF_EVERY_MODEL = {"mlflow", "mlflow_paddle_autolog", "paddle", "setuptools"}
_NEWEST_GPU_BUILD_ON_PYPI = Version("2.6.2")
_OLDEST_CONVERTER = "2.1"
# Each with those of its requirements whose newest versions it cannot be imported with.
_SUITES = {
    "paddlenlp": ["aistudio-sdk", "datasets", "huggingface-hub", "protobuf", "tokenizers"],
    "paddleformers": ["numpy", "pyarrow", "tokenizers", "transformers"],
}
_BUILDS_OF_OPENCV = [
    f"opencv{extra}-python{kind}" for extra in ("", "-contrib") for kind in ("-headless", "")
]


def _installed_version(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None


def paddle_distribution() -> tuple[str, str]:
    for name in ("paddlepaddle-gpu", "paddlepaddle"):
        if version := _installed_version(name):
            return name, version
    for name in metadata.packages_distributions().get("paddle", []):
        return name, metadata.version(name)
    raise MlflowException(INSTALL_HINT)


def get_default_pip_requirements() -> list[str]:
    """Return the pip requirements that an exported graph has, apart from MLflow."""
    name, version = paddle_distribution()
    # Paddle imports setuptools without declaring it.
    return [f"{name}=={Version(version).public}", "setuptools"]


def get_default_conda_env() -> dict[str, Any]:
    """Return a conda environment that has MLflow and the default pip requirements."""
    return mlflow_models.conda_env_with(get_default_pip_requirements())


def serving_note() -> str | None:
    name, text = paddle_distribution()
    version = Version(text)
    is_on_pypi = version <= _NEWEST_GPU_BUILD_ON_PYPI and not (version.post or version.local)
    if name == "paddlepaddle" or (name == "paddlepaddle-gpu" and is_on_pypi):
        return None
    return (
        f"This model requires {name}=={text}, which PyPI does not have. To serve it, install that "
        "build from Paddle's own package index (see https://www.paddlepaddle.org.cn/install), or "
        f"serve on the CPU with paddlepaddle=={version.base_version} in its place."
    )


def _onnx_runtime() -> str | None:
    """The requirement for the build that is installed."""
    versions = {name: _installed_version(name) for name in ("onnxruntime-gpu", "onnxruntime")}
    return next((f"{name}=={Version(v).public}" for name, v in versions.items() if v), None)


def has_gpu_only_for_paddle() -> bool:
    return bool(
        _installed_version("paddlepaddle-gpu") and not _installed_version("onnxruntime-gpu")
    )


def obstacle_to_onnx() -> str | None:
    """What converting needs and does not have, in words."""
    if (found := Version(paddle_distribution()[1])).major < 3 and found != Version("0.0.0"):
        return f"Paddle 3, as paddle2onnx does, and this is Paddle {found}."
    converter = _installed_version("paddle2onnx")
    if converter and Version(converter) >= Version(_OLDEST_CONVERTER) and _onnx_runtime():
        return None
    return (
        "this package's extra `onnx`. Install it with: "
        f'pip install "paddle2onnx>={_OLDEST_CONVERTER}" onnxruntime'
    )


def onnx_flavor(file: str) -> dict[str, Any]:
    """The section of MLmodel by which `mlflow.onnx.load_model` finds the graph."""
    return {"data": file, "onnx_version": _installed_version("onnx"), "providers": [CUDA, CPU]}


def _of_suite(name: str) -> list[str]:
    """The suite that is in use, which may be a checkout, and what it needs to be imported."""
    version = getattr(sys.modules.get(name), "__version__", None) or _installed_version(name)
    own = (
        f"{name}=={version.partition('.post')[0]}" if version else name
    )  # a checkout adds the date
    found = {each: _installed_version(each) for each in _SUITES[name]}
    pins = [f"{each}=={Version(version).public}" for each, version in found.items() if version]
    return [*get_default_pip_requirements(), own, *pins, "pip"]


def _providing(modules: Collection[str]) -> list[str]:
    """The installed packages that a pickled network imports, besides those of every model."""
    if not modules:
        return []
    # Python 3.10's own function overlooks the wheels that setuptools did not build.
    from importlib_metadata import packages_distributions

    providers = packages_distributions()
    names = {
        canonicalize_name(name)
        for module in set(modules) - _OF_EVERY_MODEL - _SUITES.keys()
        for name in providers.get(module, ())
    }
    pins = [f"{name}=={Version(metadata.version(name)).public}" for name in sorted(names)]
    return pins + [line for name in _SUITES if name in modules for line in _of_suite(name)]


def _pinned(line: str, imported: Collection[str]) -> list[str]:
    """The libraries for pictures and text are pinned, since their versions read differently."""
    if line == "tokenizers":
        version = _installed_version(line)
        return [f"{line}=={version}" if version and version.startswith("0.") else f"{line}<1"]
    if line in _SUITES:
        return _of_suite(line)
    if line != _BUILDS_OF_OPENCV[0]:
        return [f"pillow=={metadata.version(line)}" if line == "pillow" else line]
    # The headless build needs no graphics libraries, and each build fits only some NumPys.
    version = next(filter(None, map(_installed_version, _BUILDS_OF_OPENCV)), None)
    pinned = [f"{line}=={version}", f"numpy=={metadata.version('numpy')}"] if version else [line]
    return [] if "cv2" in imported else pinned


class Environment(NamedTuple):
    """What the user has said of it, by the arguments of `save_model`."""

    conda_env: Any
    pip_requirements: Any
    extra_pip_requirements: Any


def write_environment(
    folder: Path,
    options: Environment,
    of_task: Iterable[str],
    imported: Collection[str],
    on_onnx: Collection[bool],
    warn: Callable[[str], None],
) -> None:
    """`on_onnx` says of each network whether ONNX Runtime runs it, or Paddle."""
    if options.conda_env is not None:
        conda_env, requirements, constraints = mlflow_models.process_conda_env(options.conda_env)
    else:
        defaults = None
        if options.pip_requirements is None:
            defaults = [] if all(on_onnx) else get_default_pip_requirements()
            defaults += [str(_onnx_runtime())] * any(on_onnx) + _providing(imported)
            defaults += [pin for line in of_task for pin in _pinned(line, imported)]
            defaults = list(dict.fromkeys(defaults))
            if not all(on_onnx) and (note := serving_note()):
                warn(note)
        conda_env, requirements, constraints = mlflow_models.process_pip_requirements(
            defaults, options.pip_requirements, options.extra_pip_requirements
        )
    (folder / "conda.yaml").write_text(yaml.safe_dump(conda_env), encoding="utf-8")
    (folder / "requirements.txt").write_text("\n".join(requirements), encoding="utf-8")
    if constraints:
        (folder / "constraints.txt").write_text("\n".join(constraints), encoding="utf-8")
    mlflow_models.write_python_env(folder / "python_env.yaml")
