"""Federated learning for wearable health data, fair to people whose demographics it never sees."""

import importlib
import os
from typing import TYPE_CHECKING, Any

# Flower and Ray read these on import, and would otherwise report usage to their makers.
os.environ.update(FLWR_TELEMETRY_ENABLED="0", FLWR_DISABLE_UPDATE_CHECK="1", RAY_USAGE_STATS_ENABLED="0")

if TYPE_CHECKING:
    from wearfair.client.own_rows import client_app as client_app
    from wearfair.data.check import check as check
    from wearfair.data.prepare import Recipe as Recipe
    from wearfair.data.prepare import prepare as prepare
    from wearfair.data.samples import Columns as Columns
    from wearfair.errors import UserError as UserError
    from wearfair.fairness.audit import audit as audit
    from wearfair.model.encoders import register_encoder as register_encoder
    from wearfair.model.export import export_onnx as export_onnx
    from wearfair.model.model import load as load
    from wearfair.report import write_report as write_report
    from wearfair.server.own_audit import audit_on_nodes as audit_on_nodes
    from wearfair.settings import Settings as Settings
    from wearfair.simulation.compare import compare as compare
    from wearfair.simulation.estimator import FederatedClassifier as FederatedClassifier
    from wearfair.simulation.run import simulate as simulate
    from wearfair.simulation.validation import validate as validate
    from wearfair.strategies.flare import Flare as Flare

# Imported on first use, so that `--help` needs no PyTorch and a phone no simulator.
_HOMES = {
    "Columns": "data.samples",
    "FederatedClassifier": "simulation.estimator",
    "Flare": "strategies.flare",
    "Recipe": "data.prepare",
    "Settings": "settings",
    "UserError": "errors",
    "audit": "fairness.audit",
    "audit_on_nodes": "server.own_audit",
    "check": "data.check",
    "client_app": "client.own_rows",
    "compare": "simulation.compare",
    "export_onnx": "model.export",
    "load": "model.model",
    "prepare": "data.prepare",
    "register_encoder": "model.encoders",
    "simulate": "simulation.run",
    "validate": "simulation.validation",
    "write_report": "report",
}
__all__ = list(_HOMES)


def __dir__() -> list[str]:
    return [*__all__, *(name for name in globals() if name.startswith("__"))]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'wearfair' has no attribute {name!r}")
    return getattr(importlib.import_module(f"wearfair.{_HOMES[name]}"), name)
