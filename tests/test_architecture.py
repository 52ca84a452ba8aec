import ast
import configparser
import graphlib
import re
import sys

import importlib_metadata
import pytest
from jobs import ROOT
from packaging.utils import canonicalize_name

from mlflow_paddle_autolog.journal.methods import METHODS

PACKAGE = ROOT / "mlflow_paddle_autolog"
BASE = {"", "credentials", "faults", "upstream", "offline", "options", "patching", "signals"}
BASE |= {"ranks", "split_tensors"}
MODELS = {"serving", "export", "model"}
MAY_IMPORT = {
    "credentials": set(),
    "offline": set(),
    "patching": set(),
    "ranks": set(),
    "signals": {"patching"},
    "split_tensors": set(),
    "options": {""},
    "faults": {"credentials", "signals"},
    "upstream": {"", "faults", "offline", "patching", "split_tensors"},
    "plugin": BASE | {"autologging", "integrations", "training"},
    "parsing": set(),
    "gate": {"credentials", "parsing"},
    "journal": BASE,
    "delivery": BASE | {"journal"},
    "offline/local": BASE | {"journal", "delivery"},
    "runs": BASE | {"gate", "journal", "delivery", "offline/local"},
    "offline/script": BASE | {"journal", "delivery", "offline/local", "runs"},
    "workers": BASE,
    "reports": {"split_tensors", "serving"},  # the process that draws imports it, and must be quick
    "serving": set(),
    "export": BASE | {"serving", "workers"},
    "model": BASE | {"export", "gate", "parsing", "serving", "workers"},
    "training": BASE | MODELS | {"gate", "journal", "delivery", "runs", "reports", "workers"},
    "views": BASE | {"journal", "delivery", "runs", "training", "reports"},
    "integrations": BASE | MODELS | {"gate", "parsing", "training", "views", "reports", "children"},
    "evaluation": BASE | MODELS | {"gate", "journal", "parsing", "reports", "runs", "training"},
    "children": {"options", "autologging"},
    "autologging": BASE | {"model", "integrations", "training"},
    "cli": BASE
    | {"journal", "delivery", "model", "training", "integrations", "autologging", "plugin"}
    | {"children", "evaluation"},
    "__main__": {"cli"},
}
MODULES = [path for path in PACKAGE.rglob("*.py") if path != PACKAGE / "__init__.py"]
ADAPTERS = sorted((PACKAGE / "integrations").rglob("*.py"))

# Where the private names of MLflow, Paddle and the suites may be used.
MAY_USE_PRIVATE_NAMES = (
    "upstream/",
    "serving/",  # it ships inside each model, where `upstream` is not
)
# Their functions go into pickled networks, which are served without this package.
IN_PICKLES = ("upstream/stand_ins.py", "upstream/paddle_graphs.py")
# The standard library's documented names that only look private, and the one that MLflow asks for.
NOT_PRIVATE = {"_asdict", "_replace", "_getframe", "_exit", "_repr_png_", "_load_pyfunc"}
NOT_PRIVATE |= {"_current_frames"}


def nodes_of(path):
    return ast.walk(ast.parse(path.read_text(encoding="utf-8")))


def name_of(path):
    return path.relative_to(PACKAGE).as_posix()


def imports_of(path):
    here = path.relative_to(ROOT).parts
    for node in nodes_of(path):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = [*here[: -node.level or 0], *filter(None, (node.module or "").split("."))]
            yield from ([*base, alias.name] for alias in node.names)


def calls_in(path):
    return [node for node in nodes_of(path) if isinstance(node, ast.Call)]


def layer_of(parts):
    names = ["/".join(parts[1:end]).removesuffix(".py") for end in (3, 2)]
    return next((name for name in names if name in MAY_IMPORT), "")


def test_imports_point_one_way():
    for path in MODULES:
        layer = layer_of(path.relative_to(ROOT).parts)
        used = {layer_of(name) for name in imports_of(path) if name[0] == PACKAGE.name}
        assert layer and used <= MAY_IMPORT[layer] | {layer}, path


def module_of(parts):
    """The file that an import names. A last part that is none is a name inside one."""
    path = ROOT.joinpath(*parts)
    found = [each for each in (path.with_suffix(".py"), path / "__init__.py") if each.is_file()]
    return found[0] if found else module_of(parts[:-1])


def test_no_import_leads_in_a_circle():
    """Not even one inside a function, or one that is there only for types."""
    ours = {path: [n for n in imports_of(path) if n[0] == PACKAGE.name] for path in MODULES}
    graph = {path: set(map(module_of, names)) - {path} for path, names in ours.items()}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) > len(MODULES)


def test_observers_know_events_and_not_the_training():
    core = {PACKAGE / "training" / name for name in ("core.py", "lifecycle.py", "network.py")}
    for path in (PACKAGE / "training/observers").glob("*.py"):
        used = {module_of(name) for name in imports_of(path) if name[0] == PACKAGE.name}
        assert not used & core, path


def test_one_table_knows_the_stores_methods_by_name():
    # The others mean functions of MLflow's client, or of one of its stores.
    exempt = ("journal/methods.py", "upstream/", "integrations/loops/patches.py")
    for path in (path for path in MODULES if not name_of(path).startswith(exempt)):
        texts = {node.value for node in nodes_of(path) if isinstance(node, ast.Constant)}
        assert not texts & METHODS.keys(), path


@pytest.mark.parametrize(
    "layer", ["journal", "delivery", "offline/local", "runs", "offline/script"]
)
def test_the_lower_layers_know_nothing_of_paddle(layer):
    for path in (PACKAGE / layer).glob("*.py"):
        assert not [n for n in imports_of(path) if n[0] == "paddle" or "paddle_" in n[-1]], path


@pytest.mark.parametrize("path", sorted((PACKAGE / "serving").rglob("*.py")), ids=lambda p: p.name)
def test_the_shipped_loader_stands_alone(path):
    ours = [name for name in imports_of(path) if name[0] == PACKAGE.name]
    assert all(name[1] == "serving" for name in ours)
    assert f"from {PACKAGE.name}" not in path.read_text(encoding="utf-8")


@pytest.mark.parametrize("name", IN_PICKLES)
def test_what_goes_into_pickles_stands_alone(name):
    assert not [each for each in imports_of(PACKAGE / name) if each[0] == PACKAGE.name]


def test_no_adapter_touches_a_counter_a_tag_or_the_journal():
    """They cannot import `runs`, `journal` or `delivery`, nor reach them through a `Training`."""
    ways_in = {"context", "recording", "journal", "client", "set_tags", "save_position"}
    for path in ADAPTERS:
        for node in (node for node in nodes_of(path) if isinstance(node, ast.Attribute)):
            assert node.attr not in ways_in, (path, node.lineno)
            if ast.unparse(node.value).endswith("training"):
                is_part = node.attr in ("metrics", "models") or node.attr.startswith("_")
                assert not is_part and isinstance(node.ctx, ast.Load), (path, node.lineno)


def test_a_training_publishes_only_through_its_recording():
    """That is where the gate stands. Only what the script hands to a `Tracker` goes past it."""
    past_the_gate = {"set_given_tags", "log_given_files", "add_given_rows"}
    handing_over = ("tracker.py", "artifacts.py", "media.py", "lifecycle.py")
    for path in (PACKAGE / "training").rglob("*.py"):
        for call in calls_in(path):
            *owners, method = ast.unparse(call.func).split(".")
            assert method not in past_the_gate or path.name in handing_over, (path, call.lineno)
            is_write = method in ("append", "stage") or method.startswith("log_")
            assert not (is_write and {"journal", "client", "files"} & {*owners[1:]}), path


def private_names_in(path):
    ours = {"self", "cls"} | {n.name for n in nodes_of(path) if isinstance(n, ast.ClassDef)}
    defined = {
        node.name if isinstance(node, ast.FunctionDef) else node.attr
        for node in nodes_of(path)
        if isinstance(node, ast.FunctionDef)
        or (isinstance(node, ast.Attribute) and ast.unparse(node.value) in ours)
    }
    names = [part for name in imports_of(path) if name[0] != PACKAGE.name for part in name]
    names += [node.attr for node in nodes_of(path) if isinstance(node, ast.Attribute)]
    for call in calls_in(path):
        if ast.unparse(call.func) in ("getattr", "hasattr", "Patch"):
            names += [a.value for a in call.args[1:2] if isinstance(a, ast.Constant)]
    return {name for name in names if re.match("_[^_]", name)} - defined - NOT_PRIVATE


def test_private_names_are_used_only_where_listed():
    for path in MODULES:
        if not name_of(path).startswith(MAY_USE_PRIVATE_NAMES):
            assert not private_names_in(path), path


def test_mlflows_private_names_are_looked_up_only_when_needed():
    for path in MODULES:
        imported = [name for name in imports_of(path) if name[0] == "mlflow"]
        assert not [name for name in imported if any(part[0] == "_" for part in name)], path


@pytest.mark.parametrize(
    ("calls", "homes"),
    [
        (
            {"setattr", "delattr"},
            ("patching.py", "export/", "serving/", "runs/position.py", *IN_PICKLES),
        ),
        ({"safe_patch"}, ("integrations/front_end.py",)),
        ({"signal.signal", "atexit.register"}, ("signals/",)),
    ],
)
def test_patches_and_signals_each_have_one_home(calls, homes):
    users = [p for p in MODULES if calls & {ast.unparse(call.func) for call in calls_in(p)}]
    assert users and all(name_of(path).startswith(homes) for path in users), users


def test_every_package_that_we_import_is_declared():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    lines = [setup["options"]["install_requires"], *setup["options.extras_require"].values()]
    declared = {canonicalize_name(name) for name in re.findall(r"(?m)^[\w-]+", "\n".join(lines))}
    providers = importlib_metadata.packages_distributions()
    imported = {name[0] for path in MODULES for name in imports_of(path)}
    for package in imported - sys.stdlib_module_names - {PACKAGE.name}:
        names = {canonicalize_name(name) for name in [package, *providers.get(package, [])]}
        assert names & declared, package
