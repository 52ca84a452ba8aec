"""Stands in for PaddleOCR's metrics. `scores` in its settings are given out in turn, if set."""

import numpy as np


class Metric:
    def __init__(self, config):
        self.main_indicator, self._hits = config["main_indicator"], []
        self._scores = iter(config.get("scores") or ())

    def __call__(self, result, batch):
        if isinstance(result, tuple):  # texts and their labels
            self._hits += [found[0] == label[0] for found, label in zip(*result, strict=True)]
        else:
            pairs = zip(result, batch[2], strict=True)
            self._hits += [len(page["points"]) == len(regions) for page, regions in pairs]

    def get_metric(self):
        share, self._hits = next(self._scores, float(np.mean(self._hits))), []
        others = ["norm_edit_dis"] if self.main_indicator == "acc" else ["precision", "recall"]
        return dict.fromkeys([self.main_indicator, *others], share)


build_metric = Metric
