"""What a simulation releases under differential privacy, and what it writes because it holds the data."""

from wearfair.fairness.result import Audit
from wearfair.roles import Role
from wearfair.server.app import Trained
from wearfair.server.evaluation import evaluate
from wearfair.settings import Settings
from wearfair.simulation.cohort import Cohort
from wearfair.simulation.engine import fold_federation
from wearfair.simulation.folds import Fold
from wearfair.simulation.shards import Shard
from wearfair.sums.budget import Budget

UNPROTECTED = "UNPROTECTED.txt"


def noisy_audit(cohort: Cohort, fold: Fold, settings: Settings, trained: Trained) -> Audit:
    """The audit that a deployment would make: from noisy sums, on the held-out participants' own budget."""
    roles: dict[str, Role] = dict.fromkeys(fold.members("held_out"), "held_out")
    minimum = fold.minimum if settings.privacy.secure else None
    grid = Shard(
        cohort.samples.select(roles), roles, 1, "cpu", minimum, settings.seed, cohort.attributes
    ).grid()
    return evaluate(
        fold_federation(grid, fold, settings),
        *trained,
        cohort.declared(settings),
        settings.reported_specificity,
    )


def promise(budget: Budget) -> str:
    return (
        f"The models, the events and the report are differentially private for each participant, at "
        f"ε = {budget.epsilon:g} and δ = {budget.delta:g}. The number of participants, the names of "
        "features and classes, and the settings count as public."
    )


def marker(budget: Budget) -> str:
    """The text of `UNPROTECTED`, which lies beside the files that it names."""
    return (
        "These files are made straight from participants' rows. No privacy budget covers them:\n\n"
        "    predictions.csv\n    run.json\n"
        "    explain.html, explain.json and explain_importance.csv, if you make them\n\n"
        f"{promise(budget)}\n"
    )
