import argparse
import collections
import dataclasses

import mlflow
import numpy as np
import paddle
import pandas as pd
import pyarrow
import pytest
from PIL import Image
from training import Arrays, fit, floats, table


class Files(paddle.io.Dataset):
    def __init__(self, *paths):
        self.paths = list(paths)

    def __getitem__(self, index):
        raise AssertionError("the data set's code must not run")

    def __len__(self):
        return len(self.paths)


def closing_over(rows):
    class Closure(paddle.io.IterableDataset):
        def __iter__(self):
            yield from rows

    return Closure()


@dataclasses.dataclass(slots=True)
class Row:
    values: np.ndarray


def in_an_archive(rows):
    np.savez("rows.npz", x=rows)
    return Arrays(np.load("rows.npz"))


def digest(data):
    return mlflow.data.from_paddle(data).digest


@pytest.mark.parametrize(
    "make",
    [
        Arrays,
        closing_over,
        lambda rows: Arrays(rows.tolist()),
        lambda rows: Arrays(collections.deque(rows)),
        lambda rows: Arrays([Row(row) for row in rows]),
        lambda rows: Arrays([Image.fromarray(part) for part in np.split(rows, 10)]),
        lambda rows: Arrays(pyarrow.table({"x": rows.tolist()})),
        in_an_archive,
        lambda rows: Arrays(pd.DataFrame(rows)),
        lambda rows: paddle.io.TensorDataset([paddle.to_tensor(rows)]),
        lambda rows: paddle.io.Subset(Arrays(rows), range(900)),
        lambda rows: paddle.io.DataLoader(Arrays(rows), batch_size=4, shuffle=True),
    ],
)
def test_one_changed_value_changes_the_digest(make):
    changed = floats(1000, 4)
    changed[613, 2] += 1
    assert digest(make(floats(1000, 4))) == digest(make(floats(1000, 4))) != digest(make(changed))


def test_files_count_by_content(tmp_path):
    (path := tmp_path / "image.png").write_bytes(b"one")
    before = digest(Files(str(path)))
    assert digest(Files(str(path))) == before
    path.write_bytes(b"two")
    assert digest(Files(str(path))) != before


def test_huge_data_is_sampled_and_its_labels_still_count():
    terabytes = np.broadcast_to(np.float32(1), (10**9, 1000))
    assert digest(Arrays(terabytes, np.zeros(9))) != digest(Arrays(terabytes, np.ones(9)))


def test_what_is_not_data_does_not_count():
    class Held(paddle.io.Dataset):
        def __init__(self, rows, rate):
            self.cached_rows, self.args = rows, argparse.Namespace(lr=rate)

        def __getitem__(self, index):
            return self.cached_rows[index]

    assert (
        digest(Held(floats(9), 0.1))
        == digest(Held(floats(9), 0.2))
        != digest(Held(floats(9, seed=1), 0.1))
    )
    filling = Arrays(floats(9))
    filling.cache = {}
    before = digest(filling)
    filling.cache[0] = 1
    assert digest(filling) == before


def test_the_folds_of_one_data_set_differ():
    def fold(rows):
        sampler = paddle.io.BatchSampler(sampler=paddle.io.SubsetRandomSampler(rows), batch_size=2)
        loader = paddle.io.DataLoader(Arrays(floats(9, 4)), batch_sampler=sampler)
        return mlflow.data.from_paddle(loader)

    assert fold([0, 1, 2]).digest == fold([2, 1, 0]).digest != fold([3, 4, 5]).digest
    assert fold([0, 1, 2]).profile["num_rows"] == 3


READS, TOTALS = 0, {"rows": 0}


class Counting(Arrays):
    total = 0

    def __init__(self, *arrays):
        super().__init__(*arrays)
        self.calls, self.last, self.seen, self.hits = 0, -1, [], np.zeros(22)
        self.by_row, self.order = {}, []
        self.stats = argparse.Namespace(data_reads=0)

    def __getitem__(self, index):
        global READS
        READS += 1
        self.calls += 1
        TOTALS["rows"] += 1
        self.stats.data_reads += 1
        Counting.total += 1
        self._note(index)
        return super().__getitem__(index)

    def _note(self, index):
        self.last = index
        self.seen.append(index)
        self.hits[int(index)] += 1
        self.by_row[index] = self.by_row.get(index, 0) + 1
        self.order += [index]


def test_what_a_data_set_counts_while_it_is_read_is_not_data(store):
    mlflow.paddle.autolog(log_models=False)
    data = Counting(*table().arrays)
    before = digest(data)
    fit(data=data), fit(data=data)
    assert [run.inputs.dataset_inputs[0].dataset.digest for run in store.runs()] == [before] * 2
    assert digest(Counting(*table(seed=1).arrays)) != before


def test_rows_that_a_data_set_assigns_anew_are_still_data():
    class Shuffling(paddle.io.IterableDataset):
        def __init__(self, rows):
            self.rows, self.labels = rows, np.zeros(9)

        def __iter__(self):
            self.rows = self.rows[::-1]
            yield from self.rows

    assert digest(Shuffling(floats(9))) != digest(Shuffling(floats(9, seed=1)))


class Records(paddle.io.Dataset):
    """Its code changes things by the names of its data, but never that data while it is read."""

    def __init__(self, scale, labels, label):
        self.scale, self.labels, self.rows = scale, labels, [Row(label)]

    def load(self, scale):
        self.scale = scale

    def append(self, label):
        self.labels.append(label)

    def __getitem__(self, index):
        labels, row = [], Row(None)
        labels.append(np.load("rows.npy") * self.scale)
        row.values = self.rows[index].values
        return labels, row


def test_only_what_reading_changes_is_left_out():
    variants = [(1, [0], 0), (2, [0], 0), (1, [1], 0), (1, [0], 1)]
    assert len({digest(Records(*variant)) for variant in variants}) == 4


def test_a_change_between_two_fits_counts_even_if_the_data_set_counts_its_reads(store):
    mlflow.paddle.autolog(log_models=False)
    fit(data=(data := Counting(*table().arrays)))
    data.arrays[1][3] = (data.arrays[1][3] + 1) % 3
    fit(data=data)
    assert len({run.inputs.dataset_inputs[0].dataset.digest for run in store.runs()}) == 2


def test_a_variable_of_the_script_is_not_taken_for_an_attribute_of_its_name(monkeypatch):
    data = Records(1, [0], 0)
    before = digest(data)
    monkeypatch.setitem(globals(), "rows", floats(3))
    assert digest(data) == before


class Scaled(paddle.io.Dataset):
    def __getitem__(self, index):
        return [value / 255 for value in PIXELS[index]]


PIXELS = [[1, 2], [3, 4]]


def test_a_digest_is_the_same_in_every_python(monkeypatch):
    assert digest(Scaled()) == "6e759ed6"
    monkeypatch.setitem(globals(), "PIXELS", [[1, 2], [3, 5]])
    assert digest(Scaled()) != "6e759ed6"


def test_a_global_and_an_attribute_of_one_name_are_told_apart(monkeypatch):
    class Rows(paddle.io.Dataset):
        def __init__(self):
            self.labels = ["cat", "dog"]

        def __getitem__(self, row):
            return labels[row.label]  # noqa: F821

    def digest_with(**variables):
        for name, value in variables.items():
            monkeypatch.setitem(globals(), name, value)
        return mlflow.data.from_paddle(Rows()).digest

    assert digest_with(labels=[0], label=0) == digest_with(label=1) != digest_with(labels=[1])
