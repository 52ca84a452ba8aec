"""Every Python snippet in the manual runs, and every link in it leads somewhere."""

import re

import mlflow
import paddle
import pytest
from jobs import ROOT
from training import fit, floats, prepared, table

PAGES = sorted([ROOT / "README.md", *ROOT.glob("docs/**/*.md")])


def snippets(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.parametrize("page", list(filter(snippets, PAGES)), ids=lambda page: page.name)
def test_snippets(page, store):
    model = prepared(paddle.nn.Linear(4, 3))
    mlflow.paddle.autolog(log_models=False)
    fit(model, eval_data=table(4))
    names = {"mlflow": mlflow, "paddle": paddle, "model": model, "network": model.network}
    names |= {"optimizer": model._optimizer, "x": floats(2, 4)}
    names |= {"train_data": table(4), "eval_data": table(4)}
    for snippet in snippets(page):
        exec(snippet, names)
    assert {run.info.status for run in store.runs()} == {"FINISHED"}


def test_links():
    for page in PAGES:
        for target in re.findall(r"\]\(([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), (page, target)
