"""How a model is to be written, by the arguments of `save_model` or the options of `autolog`."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from ..options import Options
from ..serving.config import Config
from ..serving.errors import refuse
from ..upstream import mlflow_models
from .model_config import read_config, ready_for_saving
from .requirements import Environment
from .training_data import class_names

# With these the graph is meant to differ from `forward`, so it cannot be compared with it.
RESHAPING = {"output_spec", "input_names_after_prune", "skip_forward", "combine_params"}
_OF_PADDLE = {"input_spec", "with_hook", "clip_extra", "skip_prune_program", *RESHAPING}


@dataclass(frozen=True)
class SaveOptions:
    training: bool = False
    conda_env: Any = None
    code_paths: Any = None
    mlflow_model: Any = None
    signature: Any = None
    input_example: Any = None
    pip_requirements: Any = None
    extra_pip_requirements: Any = None
    metadata: dict[str, Any] | None = None
    extra_files: Any = None
    model_config: Config = field(default_factory=dict)
    export_timeout: float = Options.export_timeout
    transform: Any = None
    classes: list[Any] | None = None
    task: str | None = None
    tokenizer: Any = None
    export_onnx: bool = False
    lora_weights: str = Options.lora_weights
    for_paddle: Mapping[str, Any] = field(default_factory=dict)  # for `paddle.jit.save`
    is_autologged: bool = False  # it then must predict, and has a signature
    keeps_batch: bool = False  # as its input example

    @property
    def environment(self) -> Environment:
        return Environment(self.conda_env, self.pip_requirements, self.extra_pip_requirements)

    @property
    def enforces_signature(self) -> bool:
        """MLflow enforces the user's own, unless it would then refuse their pictures."""
        return bool(self.signature) and self.transform is None

    @classmethod
    def autologged(cls, options: Options) -> "SaveOptions":
        return cls(
            signature=None if options.log_model_signatures else False,
            model_config=read_config(options.model_config),
            export_timeout=options.export_timeout,
            export_onnx=options.export_onnx,
            lora_weights=options.lora_weights,
            is_autologged=True,
            keeps_batch=options.log_input_examples,
        )

    @classmethod
    def asked(cls, arguments: Mapping[str, Any], options: Options) -> "SaveOptions":
        """From those of `save_model`, which are checked now. `options` has the default timeout."""
        own = {each.name for each in fields(cls)[:-3]}
        given = {name: v for name, v in arguments.items() if name in own and v is not None}
        for_paddle = {name: value for name, value in arguments.items() if name not in own}
        if unknown := for_paddle.keys() - _OF_PADDLE:
            raise TypeError(f"Unexpected arguments for a Paddle model: {sorted(unknown)}.")
        environment = map(given.get, ("conda_env", "pip_requirements", "extra_pip_requirements"))
        mlflow_models.validate_env_arguments(*environment)
        given.setdefault("export_timeout", options.export_timeout)
        ready_for_saving(
            Options(
                **{
                    k: given[k]
                    for k in given.keys() & {"export_timeout", "export_onnx", "lora_weights"}
                }
            )
        )
        told = {"task": given["task"]} if "task" in given else {}
        given["model_config"] = read_config(read_config(given.get("model_config")) | told)
        if "classes" in given:
            if (names := class_names(given["classes"])) is None:
                raise refuse(
                    "`classes` takes a list of names, or a dictionary by index, not "
                    f"{repr(given['classes'])[:80]}."
                )
            given["classes"] = names
        return cls(**given, for_paddle=for_paddle)
