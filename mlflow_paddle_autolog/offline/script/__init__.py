"""Stands between the script's own MLflow calls and the store, so that they outlast an outage."""

from .artifacts import artifact_repository
from .stores import registry, tracking_store

__all__ = ["artifact_repository", "registry", "tracking_store"]
