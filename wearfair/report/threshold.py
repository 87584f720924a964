"""A model's own threshold in words: where it was set, and what it reached."""

from wearfair.fairness.result import Audit, Estimate
from wearfair.model.model import Model
from wearfair.report.wording import percent, with_span
from wearfair.settings import Settings


def threshold_told(model: Model, settings: Settings, audit: Audit) -> str:
    """Empty for a model that predicts the likeliest class."""
    if not model.threshold:
        return ""
    name = model.manifest.classes[model.threshold.positive]
    rate = "specificity" if settings.specificity else "sensitivity"
    told = (
        f"The model predicts “{name}” from a probability of {model.threshold.at:.3g}, which aims at "
        f"{percent(getattr(settings, rate))} {rate}."
    )
    if name not in audit.everyone.classes:
        return told
    each = ", each under their own fold's threshold," if settings.folds > 1 else ""
    found, passed = map(with_span, (audit.everyone.classes[name].recall, _specificity(audit, name)))
    return f"{told} On held-out participants{each} sensitivity is {found} and specificity is {passed}."


def _specificity(audit: Audit, positive: str) -> Estimate:
    """Of two classes it is the other's recall. Of more it follows from precision, but has no interval."""
    others = dict(audit.everyone.classes)
    own = others.pop(positive)
    if len(others) == 1:
        return others.popitem()[1].recall
    negatives = sum(scores.positives for scores in others.values())
    if not (own.recall.value and own.precision.value and negatives):
        return Estimate(too_noisy=audit.noisy)
    return Estimate(value=1 - own.positives * own.recall.value * (1 / own.precision.value - 1) / negatives)
