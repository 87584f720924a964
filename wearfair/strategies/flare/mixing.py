"""The shipped model is a mixture with the baseline, which is trained anyway and needs no history."""

from dataclasses import replace

import numpy as np

from wearfair.model.model import Model
from wearfair.strategies.job import Job
from wearfair.strategies.training import class_balance
from wearfair.tasks.mixing import MixtureLosses

LEAST, MOST = 0.25, 0.9
SHARES_TRIED = np.linspace(0, 1, 11)


def mixed(job: Job, model: Model, baseline: Model) -> Model:
    """With the share that suits validation participants best, drawn in from 0 and 1 since they are few."""
    if job.private:
        return replace(model, baseline=baseline, share=0.5)
    model = replace(model, baseline=baseline, share=1.0)
    weights = class_balance(job).weights
    task = MixtureLosses(
        role="validation", model=model, shares=SHARES_TRIED, class_weights=weights, most_rows=job.most_rows
    )
    best = SHARES_TRIED[job.federation.sum(task).values.argmin()]
    return replace(model, share=float(LEAST + best * (MOST - LEAST)))
