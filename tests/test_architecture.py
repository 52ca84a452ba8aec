import ast

import pytest
from jobs import ROOT

PACKAGE = ROOT / "mlflow_paddle_autolog"
BASE = {"faults", "interruptions", "options", "internals", ""}
MAY_IMPORT = {
    "internals": set(),
    "interruptions": {"internals"},
    "faults": {"interruptions"},
    "options": set(),
    "plugin": {"", "internals", "autologging", "tracking"},
    "delivery": BASE,
    "flavor": BASE,
    "tracking": BASE | {"delivery", "flavor"},
    "views": BASE | {"delivery", "tracking"},
    "integrations": BASE | {"delivery", "flavor", "tracking", "views", "spawned"},
    "spawned": {""},
    "autologging": BASE | {"flavor", "integrations"},
    "cli": BASE | {"delivery", "tracking", "integrations", "autologging"},
    "__main__": {"cli"},
}
MODULES = [path for path in PACKAGE.rglob("*.py") if path != PACKAGE / "__init__.py"]


def imports_of(path):
    here = path.relative_to(ROOT).parts
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = [*here[: -node.level or 0], *filter(None, (node.module or "").split("."))]
            yield from ([*base, alias.name] for alias in node.names)


def layer_of(parts):
    name = parts[1].removesuffix(".py") if len(parts) > 1 else ""
    return name if name in MAY_IMPORT else ""


def test_imports_point_one_way():
    for path in MODULES:
        layer = layer_of(path.relative_to(ROOT).parts)
        used = {layer_of(name) for name in imports_of(path) if name[0] == PACKAGE.name}
        assert used <= MAY_IMPORT[layer] | {layer}, path


def test_delivery_knows_nothing_of_paddle():
    for path in (PACKAGE / "delivery").glob("*.py"):
        assert not [n for n in imports_of(path) if n[0] == "paddle" or "paddle_" in n[-1]], path


@pytest.mark.parametrize(
    "path", sorted((PACKAGE / "flavor/runtime").glob("*.py")), ids=lambda p: p.name
)
def test_the_shipped_loader_stands_alone(path):
    ours = [name for name in imports_of(path) if name[0] == PACKAGE.name]
    assert all(name[1:3] == ["flavor", "runtime"] for name in ours)
    assert f"from {PACKAGE.name}" not in path.read_text(encoding="utf-8")
