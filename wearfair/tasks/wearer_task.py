"""What tasks about wearers share: the networks' outputs on a group's rows, worked out once and then kept."""

from wearfair.model.model import Model
from wearfair.model.replay import SharedOutputs
from wearfair.tasks.group import Group


def shared_outputs(model: Model, group: Group) -> SharedOutputs:
    """In the order of `group.own`, and on the processor."""
    return group.remember("shared", model.digest, lambda: model.shared_outputs(group.own))
