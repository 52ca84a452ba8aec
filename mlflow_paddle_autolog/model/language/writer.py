"""Writes `pretrained/` and `adapter/`, and makes a model of them."""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import paddle
from mlflow.exceptions import MlflowException
from mlflow.models import Model

from ...faults import Reporter
from ...gate import clean_files, public_text
from ...serving.config import Config
from ...serving.errors import refuse
from ...serving.graphs import PREFIX, Graph, short_reason, spec_of
from ...serving.language import shards
from ...serving.language.opening import (
    ADAPTER,
    ADAPTER_STEM,
    FOLDER,
    GENERATION_FILE,
    LORA_FILE,
    STEM,
)
from ...serving.language.weights import Weights, digest
from ...serving.spec import ModelSpec
from ...serving.tasks.chat import Chat
from ...serving.tasks.completions import Completions
from ...upstream import formers_cli, language_suites, mlflow_models
from .. import decisions, example_batches, tokenizer_writer
from ..facts import NetworkFacts
from ..model_folder import write_package
from ..save_options import SaveOptions
from . import generation, layouts, lora, skeletons, sources
from .layouts import Unfit
from .sources import Pretrained

_TOP_K = 50  # the suites' default


def _base_record(model: Pretrained, adapter: lora.Adapter) -> dict[str, Any]:
    """Its name and digest. Raises if the adapter alone would not make the network again."""
    if adapter.has_changed_base:
        raise Unfit("merging, PiSSA or LoRA-GA has changed the base's weights")
    if adapter.base is None:
        raise Unfit("its base has no name. Give one as `base_model` in model_config")

    def digest_of(weights: Weights) -> str:
        return digest({k: v for k, v in weights.items() if k not in adapter.keys}, model.dtype)

    if (folder := language_suites.local_folder(adapter.base)) is None:
        raise Unfit(f"its base, {public_text(adapter.base)}, is not on this machine to be compared")
    own = digest_of(model.weights)
    if own != digest_of(sources.weights_in(folder, model.kind, model.config)):
        raise Unfit(f"its base has other weights than {adapter.base}")
    return {
        "name": adapter.base,
        "digest": own,
        "options": language_suites.options_for(adapter.base),
    }


def _in_form(model: Pretrained, form: str, reporter: Reporter) -> tuple[Weights, dict[str, Any]]:
    """The weights of the plain network, and what `Graph.pretrained` says of the adapter."""
    if (adapter := model.adapter) is None:
        return model.weights, {}
    base = {key: weight for key, weight in model.weights.items() if "lora_" not in key}
    try:
        if form == "merged":
            return lora.merged(model.weights, adapter.scaling), {"lora_weights": form}
        if form == "adapter":
            return base, {"lora_weights": form, "base": _base_record(model, adapter)}
    except (Unfit, MlflowException) as error:
        reporter.warn(
            f"The model has the adapter with its base, and not {form!r}, because {error}."
        )
    return base, {"lora_weights": "with_base"}


def _write_json(file: Path, settings: Mapping[str, Any]) -> None:
    file.write_text(json.dumps(settings, indent=2, sort_keys=True), encoding="utf-8")


def _write_weights(
    folder: Path, model: Pretrained, form: str, reporter: Reporter
) -> dict[str, Any]:
    """And the configs. Returns what `Graph.pretrained` says of them."""
    weights, stored = _in_form(model, form, reporter)
    config, weights = skeletons.checked(weights, model.kind, model.config)
    config.dtype = model.dtype
    for_torch = language_suites.layout_rules(model.kind, config, to_files=False) is not None
    config.to_json_file(str(folder / FOLDER / "config.json"))
    if "base" not in stored:
        files = layouts.to_files(weights, model.kind, config)
        shards.write(folder / FOLDER, STEM, files, for_torch=for_torch)
    if model.adapter and stored["lora_weights"] != "merged":
        (folder / ADAPTER).mkdir()
        own = {key: model.weights[key] for key in sorted(model.adapter.keys)}
        shards.write(folder / ADAPTER, ADAPTER_STEM, own, for_torch=for_torch)
        _write_json(folder / ADAPTER / LORA_FILE, model.adapter.as_saved() | {"dtype": model.dtype})
    names = {"suite": model.suite, "class_name": model.kind.__name__}
    return {**names, "dtype": model.dtype, "context": generation.context_of(config), **stored}


def _tokenizer_in(suite: str, *folders: Any) -> Any:
    found = (f for f in folders if isinstance(f, Path) and (f / "tokenizer_config.json").is_file())
    opening = language_suites.module(suite, "transformers").AutoTokenizer.from_pretrained
    try:
        return next((opening(str(folder)) for folder in found), None)
    except Exception as error:  # each class has its own kinds
        raise Unfit(f"its tokenizer cannot be opened ({short_reason(error)})") from None


def _write_tokenizer(
    folder: Path, tokenizer: Any, template: str | None, options: SaveOptions, reporter: Reporter
) -> dict[str, Any]:
    if tokenizer is None:
        return {}
    try:
        return {"tokenizer": tokenizer_writer.write_for_suite(folder, tokenizer, template)}
    except tokenizer_writer.UnusableTokenizer as error:
        if options.tokenizer is not None:
            raise refuse(f"The model cannot take text, because {error}.") from None
        reporter.warn(f"The model takes token ids and no text, because {error}.")
        return {}


def _defaults(task: Completions, model: Pretrained, tokenizer: Any, facts: NetworkFacts) -> Config:
    config = {name: setting.default for name, setting in task.settings.items()}
    pads = getattr(tokenizer, "pad_token_id", None), model.config.pad_token_id, 0
    config["pad_value"] = next(each for each in pads if isinstance(each, int))
    config["top_k"] = model.generation.get("top_k", _TOP_K) or 2**31 - 1
    config["output"] = "results" if tokenizer else "raw"
    config["stop"] = facts.known.last_text
    return config | {k: v for k, v in facts.known.defaults.items() if k in config and v is not None}


def _example(options: SaveOptions, facts: NetworkFacts, tokenizer: Any) -> Any:
    if not (options.keeps_batch and facts.batch):
        example, params = example_batches.without_params(options.input_example)
        example = example_batches.without_tensors(example, None)
        return (example, params) if params else example
    ids = facts.batch.arrays[0]
    return {"prompt": tokenizer.decode(ids[0].tolist())} if tokenizer else ids


def write(
    folder: Path,
    what: Any,
    model: Pretrained,
    facts: NetworkFacts,
    options: SaveOptions,
    reporter: Reporter,
) -> ModelSpec:
    """`what` is the network or the folder that `model` was taken from."""
    known, given = facts.known, options.model_config
    (folder / FOLDER).mkdir()
    tokenizer = options.tokenizer if options.tokenizer is not None else known.tokenizer
    if tokenizer is None and isinstance(what, Path):
        tokenizer = _tokenizer_in(model.suite, what, model.base_folder)
        if formers_cli.has_written(what):
            reporter.warn(
                f"The model has its tokenizer's chat template, since {what} does not say which "
                "`template` paddleformers-cli trained with. If that was another, pass a "
                "`tokenizer` that has it, or use the model that `mlflow-paddle run` logs."
            )
    stored = _write_tokenizer(folder / FOLDER, tokenizer, known.chat_template, options, reporter)
    tokenizer = tokenizer if stored else None
    stored |= _write_weights(folder, model, options.lora_weights, reporter)
    _write_json(
        folder / FOLDER / GENERATION_FILE,
        generation.with_ends(model.generation, tokenizer, known.last_text),
    )
    clean_files(folder)

    has_template = bool(known.chat_template or getattr(tokenizer, "chat_template", None))
    told = given.get("task", "auto").replace("auto", known.kind)
    task = Chat() if has_template and told != Completions.name else Completions()
    if options.task and (task.name != options.task or not tokenizer):
        lack = "its tokenizer has no chat template" if tokenizer else "it has no `tokenizer`"
        raise refuse(f"The task cannot be {options.task!r}, because {lack}.")
    defaults = _defaults(task, model, tokenizer, facts)
    defaults |= {k: v for k, v in given.items() if k in defaults and k != "base_model"}
    defaults["task"] = task.name
    if defaults["output"] not in task.outputs:
        reporter.warn(
            f"The output {defaults['output']!r} of model_config is ignored: it generates."
        )
        defaults["output"] = task.outputs[0]
    logits = spec_of("logits", [-1, -1, -1], "float32")
    graph = Graph("pretrained", [spec_of("input_ids", [-1, -1], "int64")], [logits], by_row=True)
    graph = replace(graph, pretrained=stored, pickled_model=FOLDER)
    sizes = {
        p.relative_to(folder).as_posix(): p.stat().st_size for p in folder.glob("*/*.safetensors")
    }
    spec = ModelSpec(
        {PREFIX: graph}, task, defaults, dict(sorted(sizes.items())), paddle.__version__
    )

    described = options.mlflow_model or Model()
    mlflow_models.save_example(described, _example(options, facts, tokenizer), folder)
    signature = options.signature or described.signature
    if not signature and options.signature is not False:
        described.signature = decisions.signature_of(spec, None, None)
    else:
        described.signature = signature or None
    write_package(folder, spec, described, replace(options, signature=signature), (), reporter.warn)
    return spec
