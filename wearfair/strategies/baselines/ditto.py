"""Ditto (Li et al., "Ditto: fair and robust federated learning through personalization", 2021): each
wearer's own model is held near the shared one, by a penalty of λ/2·‖own − shared‖²."""

from typing import Any, ClassVar

from wearfair.strategies.baselines.fine_tuning import FineTuning


class Ditto(FineTuning):
    name = "ditto"
    tuning: ClassVar[dict[str, Any]] = {"lambda": 0.1}
