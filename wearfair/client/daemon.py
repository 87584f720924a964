"""The long-lived process on a phone. It runs the installed ClientApp, and no code that a server sends."""

import asyncio
import logging
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from flwr.app import Context, Message, RecordDict

from wearfair.client.connection import stay_connected
from wearfair.client.data_files import Files
from wearfair.client.phone import app, data_files, log_sent
from wearfair.client.secure import keep_faults_private
from wearfair.errors import UserError
from wearfair.files import locked
from wearfair.study.protocol import Problem

log = logging.getLogger("wearfair")

CONDITION_SECONDS = 20
"""A condition that takes longer to check does not hold."""


class _Offer(NamedTuple):
    """The daemon dials again whenever this changes, and so the server learns of it."""

    participants: tuple[str, ...]
    problems: frozenset[Problem]


async def take_part(files: Files, *, conditions: Sequence[str] = (), every: float = 30) -> None:
    """Stay connected while all `conditions` succeed, checked `every` so many seconds."""
    commands = [_command(condition) for condition in conditions]
    config = {name: str(path) for name, path in vars(files).items() if path}
    context = Context(run_id=0, node_id=0, node_config=dict(config), state=RecordDict(), run_config={})
    held = data_files(context)
    held.kit.make_private()

    # Work runs beside the event loop, which must go on answering pings.
    in_worker = partial(asyncio.get_running_loop().run_in_executor, ThreadPoolExecutor(1))

    async def answer(message: Message) -> Message:
        return await in_worker(keep_faults_private, message, context, app)  # the app raises on unknown types

    async def offer() -> _Offer | str:
        """What the node has for the server, or else the reason that it stays away."""
        node = await in_worker(held.latest)
        for command in commands:
            if not await asyncio.to_thread(_succeeds, command):
                return f"Resting until `{shlex.join(command)}` succeeds."
        return _Offer(node.samples.participants, await in_worker(held.problems))

    async def attend(offered: _Offer | str) -> None:
        if isinstance(offered, str):
            log.info("%s", offered)
            await asyncio.Event().wait()
        else:
            if offered.problems:
                with suppress(OSError):  # a full disk is among the problems to tell
                    await in_worker(
                        log_sent, held.kit, {"sent": "problems", "codes": sorted(offered.problems)}
                    )
            await stay_connected(held.kit, answer, offered.problems)

    with locked(files.kit / ".lock", busy=f"A daemon is already running with {files.kit}."):
        latest = await offer()
        while True:
            session = asyncio.ensure_future(attend(offered := latest))
            try:
                while latest == offered:
                    if (await asyncio.wait([session], timeout=every))[0]:
                        session.result()
                    latest = await offer()
            finally:
                session.cancel()
                await asyncio.wait([session])


def _command(condition: str) -> list[str]:
    try:
        words = shlex.split(condition)
    except ValueError:
        words = []
    if not words or not shutil.which(words[0]):
        raise UserError(
            f"--only-while takes a command that exits with 0 or not, and {condition!r} cannot be run."
        )
    return words


def _succeeds(command: list[str]) -> bool:
    try:
        return subprocess.run(command, stdout=subprocess.DEVNULL, timeout=CONDITION_SECONDS).returncode == 0
    except (OSError, subprocess.TimeoutExpired) as error:
        log.warning("%s", error)
        return False
