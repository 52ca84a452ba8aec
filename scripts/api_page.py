"""Writes docs/api.md from the docstrings of the public functions and classes."""

import ast
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import griffe

ROOT = Path(__file__).resolve().parents[1]
PAGE = ROOT / "docs/api.md"
INTRODUCTION = """\
# Python API

<!-- scripts/docs writes this page from the docstrings. Edit those, and not this file. -->

You reach these functions and classes through `mlflow.paddle`, as in `mlflow.paddle.autolog()`."""
# Public, though no script imports them by these names.
OTHERS = {"History": "views.history.History", "mlflow.data.from_paddle": "plugin.from_paddle"}
_Kind = griffe.ParameterKind
_INDENTED = re.compile(r"^ {4}.*(\n {4}.*)*", re.MULTILINE)  # a docstring's example


def _parameters(function: Any) -> Iterator[str]:
    has_star = False
    for each in function.parameters:
        if each.kind is _Kind.keyword_only and not has_star:
            yield "*"
        has_star |= each.kind in (_Kind.keyword_only, _Kind.var_positional)
        if stars := {_Kind.var_positional: "*", _Kind.var_keyword: "**"}.get(each.kind):
            yield stars + each.name
        elif each.name != "self":
            yield each.name + ("" if each.default is None else f"={_value(each.default, function)}")


def _value(default: Any, function: Any) -> str:
    """Spell a constant out, since its name means nothing to the reader."""
    if isinstance(default, griffe.ExprName):
        default = function.module.members[default.name].value
    return str(default.arguments[0] if isinstance(default, griffe.ExprCall) else default)


def _signature(name: str, function: Any) -> str:
    parameters = list(_parameters(function))
    if len(line := f"{name}({', '.join(parameters)})") > 88:
        line = "\n".join([f"{name}(", *(f"    {each}," for each in parameters), ")"])
    return f"```py\n{line}\n```"


def _description(docstring: griffe.Docstring) -> Iterator[str]:
    for section in docstring.parse("google", warnings=False, returns_multiple_items=False):
        if section.kind.value == "parameters":
            rows = (f"| `{p.name}` | {' '.join(p.description.split())} |" for p in section.value)
            yield "\n".join(["| Argument | Meaning |", "|---|---|", *rows])
        elif section.kind.value == "returns":
            yield f"**Returns:** {section.value[0].description}"
        else:
            yield _INDENTED.sub(
                lambda code: f"```py\n{textwrap.dedent(code[0])}\n```", section.value
            )


def _entry(name: str, member: Any, level: int = 2) -> Iterator[str]:
    if not member.docstring:
        raise SystemExit(f"{member.path} is public, and has no docstring.")
    yield f"{'#' * level} `{name}`"
    if member.is_function or (member.is_class and name not in OTHERS):
        yield _signature(name, member.members["__init__"] if member.is_class else member)
    yield from _description(member.docstring)
    # A callback's methods are for the training loop to call.
    if member.is_class and "set_model" not in member.all_members and not name.endswith("Callback"):
        for key, part in (member.members | member.inherited_members).items():
            if not key.startswith("_") and part.docstring and "classmethod" not in part.labels:
                yield from _entry(f"{name}.{key}", part, level + 1)


def page() -> str:
    package: Any = griffe.load("mlflow_paddle_autolog", search_paths=[ROOT])
    # In the order of the package's table of lazy imports, which keeps related names together.
    names = [name for name in ast.literal_eval(str(package["_HOMES"].value)) if name[0] != "_"]
    members = {name: package[name].final_target for name in names}
    members |= {name: package[path] for name, path in OTHERS.items()}
    parts = [part for name, member in members.items() for part in _entry(name, member)]
    return "\n\n".join([INTRODUCTION, *parts]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
