"""The mod that stands between a node's tasks and the network, and lets nothing out unmasked."""

from collections.abc import Callable

from flwr.app import ConfigRecord, Context, Error, Message, RecordDict
from flwr.clientapp.typing import ClientAppCallable, Mod

from wearfair.client.app import read_request
from wearfair.client.node import Node
from wearfair.roles import MIN_PARTICIPANTS
from wearfair.sums.masker import Masker, Refusal
from wearfair.sums.task import HELLO, SUM, unpack_sum
from wearfair.sums.wire import RECORD


def secure_mod(load_node: Callable[[Context], Node], minimum: int = MIN_PARTICIPANTS) -> Mod:
    """Answers tasks only inside a secure sum over at least `minimum` participants."""

    def mod(message: Message, context: Context, call_next: ClientAppCallable) -> Message:
        if message.metadata.message_type == HELLO:
            return call_next(message, context)
        masker = Masker(context.state.config_records.setdefault(RECORD, ConfigRecord()), minimum)
        try:
            match dict(message.content.config_records.get(RECORD, {})):
                case _ if message.metadata.message_type != SUM:
                    raise Refusal(f"unknown kind of message {message.metadata.message_type!r}")
                case {"step": "keys"}:
                    answer = masker.keys()
                case {"step": "share", "request": bytes(request)}:
                    answer = masker.share(request)
                case {"step": "mask", "request": bytes(request)}:
                    reply = call_next(message, context)
                    if reply.has_error():
                        return reply
                    held = len(load_node(context).group(read_request(message).task.role))
                    answer = masker.mask(request, unpack_sum(reply.content), held)
                case {"step": "unmask", "request": bytes(request)}:
                    answer = masker.unmask(request)
                case _:
                    raise Refusal("this node answers only inside a secure sum")
        except Refusal as refusal:
            return Message(Error(0, f"refused: {refusal}"), reply_to=message)
        return Message(RecordDict({RECORD: ConfigRecord({"answer": answer})}), reply_to=message)

    return mod
