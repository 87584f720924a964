"""A model at a glance."""

from typing import TYPE_CHECKING

from wearfair.data.channels import by_channel
from wearfair.data.values import listed
from wearfair.glance import Glance

if TYPE_CHECKING:
    from wearfair.model.model import Model


def model_glance(model: "Model") -> Glance:
    manifest, delay = model.manifest, model.label_delay
    uses = ["the row", *["its wearer's earlier rows"] * model.uses_history]
    return Glance(
        "Model" + ", trained on the synthetic cohort" * manifest.synthetic,
        {
            "Classes": listed(manifest.classes),
            "Features": f"{len(manifest.features):,}: {listed(by_channel(manifest.features), 6)}",
            "Clusters": str(model.clusters),
            "Predicts from": ", ".join(
                [*uses, *([f"their labels after a delay of {delay}"] if delay else [])]
            ),
        },
    )
