"""The one ClientApp, for phones, clinics, the local simulator and Ray workers."""

from collections.abc import Callable, Sequence

from flwr.app import ConfigRecord, Context, Error, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.clientapp.typing import Mod

from wearfair.client.node import Node
from wearfair.roles import ROLES
from wearfair.sums.fixed_point import OutOfRange
from wearfair.sums.task import Request, UnknownTask, pack_sum
from wearfair.tasks import TASKS
from wearfair.tasks.base import GroupTask


def read_request(message: Message) -> Request[GroupTask]:
    return Request.from_content(message.content, TASKS)


def client_app(load_node: Callable[[Context], Node], mods: Sequence[Mod] = ()) -> ClientApp:
    """An app that answers from the rows of `load_node(context)`, which it calls for every message."""
    app = ClientApp(mods=list(mods))

    @app.query("hello")
    def hello(message: Message, context: Context) -> Message:
        node = load_node(context)
        held = ConfigRecord({role: len(node.group(role)) for role in ROLES})
        return Message(RecordDict({"participants": held}), reply_to=message)

    @app.train("sum")
    def answer(message: Message, context: Context) -> Message:
        try:
            return Message(pack_sum(*load_node(context).answer(message.content)), reply_to=message)
        except (UnknownTask, OutOfRange) as error:
            return Message(Error(0, str(error)), reply_to=message)

    @app.query("unmask")
    def unmask(message: Message, context: Context) -> Message:
        """Flower looks a message's type up before any mod sees it, and `secure_mod` answers these."""
        return Message(Error(0, "this node holds no masks"), reply_to=message)

    return app
