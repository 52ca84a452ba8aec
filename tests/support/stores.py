"""Reads back what reached a store."""

from pathlib import Path

import mlflow

from mlflow_paddle_autolog.upstream import store_hooks


class DirectClient:
    """An `MlflowClient` that sees the store alone, and none of what waits for it."""

    def __init__(self, uri):
        with store_hooks.bypassed():
            self._client = mlflow.MlflowClient(uri, uri)

    def __getattr__(self, name):
        def call(*args, **kwargs):
            cache = mlflow.tracking._tracking_service.utils._artifact_repos_cache
            cache.clear()
            try:
                with store_hooks.bypassed():
                    return getattr(self._client, name)(*args, **kwargs)
            finally:
                cache.clear()

        return call


class Store:
    def __init__(self, uri, experiment):
        self.uri = uri
        self.experiment = experiment
        self.client = DirectClient(uri)

    @property
    def _ids(self):
        found = self.client.get_experiment_by_name(self.experiment)
        return [found.experiment_id] if found else []

    def runs(self):
        found = self.client.search_runs(self._ids, order_by=["start_time ASC"]) if self._ids else []
        return [self.client.get_run(run.info.run_id) for run in found]

    @property
    def run(self):
        [only] = self.runs()
        return only

    def history(self, key, run=None):
        found = self.client.get_metric_history((run or self.run).info.run_id, key)
        return sorted(found, key=lambda point: (point.step, point.timestamp))

    def steps(self, key, run=None):
        return [point.step for point in self.history(key, run)]

    def values(self, key, run=None):
        return [point.value for point in self.history(key, run)]

    def models(self):
        found = self.client.search_logged_models(self._ids)
        models = [self.client.get_logged_model(model.model_id) for model in found]
        return sorted(models, key=lambda model: model.creation_timestamp)

    @property
    def model(self):
        [only] = self.models()
        return only

    @property
    def model_uri(self):
        return f"models:/{self.model.model_id}"

    def versions(self, name):
        found = self.client.search_model_versions(max_results=10_000)
        return [version for version in found if version.name == name]

    def artifacts(self, path=None):
        return sorted(item.path for item in self.client.list_artifacts(self.run.info.run_id, path))

    def file(self, path):
        return Path(self.client.download_artifacts(self.run.info.run_id, path))
