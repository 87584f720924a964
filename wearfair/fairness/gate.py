"""The release gate's rule: whom a candidate is shown to harm, against the model in use."""

from typing import Literal

from pydantic import BaseModel

from wearfair.fairness.result import Audit, Subgroup


class GateResult(BaseModel):
    """`gate.json`."""

    format: Literal[1] = 1
    audit: Audit
    """Its baseline is the model in use."""
    harmed: list[Subgroup]
    """The worst first. The candidate passes if there are none."""


def judge(audit: Audit) -> GateResult:
    harmed = sorted(audit.harmed, key=lambda subgroup: subgroup.change.value or 0)
    return GateResult(audit=audit, harmed=harmed)
