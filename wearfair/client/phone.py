"""The ClientApp of a deployment, for the daemon and for stock SuperNodes alike."""

import json
import logging
import math
import re
import shutil
from collections.abc import Mapping
from contextlib import closing
from dataclasses import fields
from datetime import UTC, datetime
from functools import cache
from logging.handlers import RotatingFileHandler
from pathlib import Path

from flwr.app import Context, Message, RecordDict
from flwr.clientapp.typing import ClientAppCallable

from wearfair.client.app import client_app, read_request
from wearfair.client.data_files import DataFiles, Files
from wearfair.client.node import Node
from wearfair.client.secure import keep_faults_private, secure_mod
from wearfair.files import link_atomically, write_atomically
from wearfair.roles import MIN_PARTICIPANTS
from wearfair.study.kit import Kit, digest_files
from wearfair.study.protocol import RELEASE
from wearfair.sums.masks import Holder
from wearfair.sums.task import HELLO, UNMASK

log = logging.getLogger("wearfair")

LOG_BYTES = 10 * 2**20
"""Past this size the log of what was sent moves to `sent.1.jsonl`, and the one before it is lost."""


_data_files = cache(DataFiles)


def data_files(context: Context) -> DataFiles:
    named = {field.name: context.node_config.get(field.name) for field in fields(Files)}
    return _data_files(Files(**{name: Path(str(path)) for name, path in named.items() if path}))


def _load_node(context: Context) -> Node:
    return data_files(context).node()


def _keep_log(message: Message, context: Context, call_next: ClientAppCallable) -> Message:
    """Write down every reply for the phone's owner, before it leaves."""
    reply = call_next(message, context)
    log_sent(_kit(context), _describe(message, reply))
    return reply


def log_sent(kit: Kit, what: Mapping[str, object]) -> None:
    entry = {"time": datetime.now(UTC).isoformat(timespec="seconds"), **what}
    rotation = RotatingFileHandler(kit.sent, maxBytes=LOG_BYTES, backupCount=1)
    rotation.namer = lambda name: name.removesuffix(".jsonl.1") + ".1.jsonl"
    rotation.handleError = _withhold  # type: ignore[method-assign]
    with closing(rotation):
        rotation.emit(logging.makeLogRecord({"msg": json.dumps(entry)}))


def _withhold(record: logging.LogRecord) -> None:
    """A handler would only print that it can't write, and the reply would leave unrecorded."""
    raise


def _describe(message: Message, reply: Message) -> dict[str, object]:
    if reply.has_error():
        return {"sent": "error", "reason": reply.error.reason}
    if message.metadata.message_type == HELLO:
        return {"sent": "participants in each role", **reply.content["participants"]}
    if message.metadata.message_type == RELEASE:
        return {"sent": "receipt for a model"}
    size = sum(record.count_bytes() for record in reply.content.config_records.values())
    if message.metadata.message_type == UNMASK:
        return {"sent": "sum of others' masks", "bytes": size}
    task = read_request(message).task
    figures = math.prod(task.shape)
    return {
        "sent": "masked answer",
        "task": task.name,
        "purpose": task.share.purpose,
        "figures": figures,
        "bytes": size,
    }


def _choose_rows(message: Message, context: Context, call_next: ClientAppCallable) -> Message:
    """Only monitoring sees the latest rows. Any other task sees its run's, which the first of them fixes."""
    named = message.metadata.group_id
    run = int(named) if named.isdecimal() else 0
    purpose = read_request(message).task.share.purpose if "task" in message.content else None
    if purpose == "monitoring":  # which begins only after the run's gate and audit
        data_files(context).forget(run)
    data_files(context).answer_for(None if purpose in (None, "monitoring") else run, fix=True)
    return call_next(message, context)


def _mask_answers(message: Message, context: Context, call_next: ClientAppCallable) -> Message:
    if message.metadata.message_type == RELEASE:
        return call_next(message, context)
    return secure_mod(lambda context: Holder(_kit(context).holder_file, MIN_PARTICIPANTS))(
        message, context, call_next
    )


app = client_app(_load_node, [_keep_log, keep_faults_private, _choose_rows, _mask_answers])


@app.query("release")
def _receive_model(message: Message, context: Context) -> Message:
    files = {}
    for name, content in message.content.config_records["files"].items():
        if not (re.fullmatch(r"[\w-]+\.(json|safetensors)", name) and isinstance(content, bytes)):
            raise ValueError(f"{name!r} is no part of a model")
        files[name] = content
    _install(_kit(context), files)
    return Message(RecordDict(), reply_to=message)


def _install(kit: Kit, files: dict[str, bytes]) -> None:
    shelf = kit.path / "models"
    folder, previous = shelf / digest_files(files), shelf / kit.model_digest()
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        write_atomically(folder / name, content)
    link_atomically(kit.model, folder)
    for old in set(shelf.iterdir()) - {folder, previous}:  # a `predict` may still be reading the previous one
        shutil.rmtree(old)
    log.info("Received a new model, now at %s.", kit.model)


def _kit(context: Context) -> Kit:
    return data_files(context).kit
