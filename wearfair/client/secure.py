"""The mods that stand between a node's tasks and the network, and let nothing out unmasked."""

import logging
from collections.abc import Callable
from typing import Any

from flwr.app import ConfigRecord, Context, Error, Message, RecordDict
from flwr.clientapp.typing import ClientAppCallable, Mod

from wearfair.model.registry import UnknownName
from wearfair.sums.masks import Holder, Refusal, Unmasking, Unopened, mask
from wearfair.sums.task import HELLO, SUM, unpack_sum

log = logging.getLogger("wearfair")


def secure_mod(load_holder: Callable[[Context], Holder]) -> Mod:
    """Answers tasks only under masks, and holds the seeds of other nodes' masks."""

    def mod(message: Message, context: Context, call_next: ClientAppCallable) -> Message:
        records: Any = message.content
        kind = message.metadata.message_type
        try:
            if kind == HELLO:
                reply, epoch = call_next(message, context), records.get("hello", {}).get("epoch")
                if reply.has_content() and epoch is not None:
                    reply.content["holder"] = ConfigRecord({"key": load_holder(context).public_key(epoch)})
                return reply
            if "unmask" in records:
                return _reply(
                    message, "masks", sum=load_holder(context).unmask(Unmasking(**records["unmask"]))
                )
            if kind != SUM or "masking" not in records:
                raise Refusal("this node answers only inside a secure sum")
            if (reply := call_next(message, context)).has_error():
                return reply
            masked = mask(*unpack_sum(reply.content), **records["masking"], sender=context.node_id)
            return _reply(message, "masked", answer=masked)
        except Unopened as unopened:
            return _reply(message, "masks", unopened=unopened.places)
        except Refusal as refusal:
            return _refused(message, refusal)

    return mod


def keep_faults_private(message: Message, context: Context, call_next: ClientAppCallable) -> Message:
    """An exception's text may quote a row, so it goes to the owner and not to the server."""
    try:
        return call_next(message, context)
    except (Refusal, UnknownName) as refusal:  # which name only what was asked for, and what is installed
        return _refused(message, refusal)
    except Exception:
        log.exception("Could not answer a %r message.", message.metadata.message_type)
        return Message(Error(0, "the node failed; its own log says why"), reply_to=message)


def _refused(message: Message, reason: Exception) -> Message:
    return Message(Error(0, f"refused: {reason}"), reply_to=message)


def _reply(message: Message, name: str, **fields: Any) -> Message:
    return Message(RecordDict({name: ConfigRecord(fields)}), reply_to=message)
