"""The long-lived process on a phone. It runs the installed ClientApp, and no code that a server sends."""

import asyncio
import logging
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from flwr.app import Context, Message, RecordDict

from wearfair.client.connection import stay_connected
from wearfair.client.data_files import Files
from wearfair.client.phone import app, data_files, keep_faults_private
from wearfair.errors import UserError
from wearfair.files import locked

log = logging.getLogger("wearfair")

CONDITION_SECONDS = 20
"""A condition that takes longer to check does not hold."""


async def take_part(files: Files, *, conditions: Sequence[str] = (), every: float = 30) -> None:
    """Stay connected while there are rows and all `conditions` succeed, checked `every` so many seconds."""
    commands = [_command(condition) for condition in conditions]
    config = {name: str(path) for name, path in vars(files).items() if path}
    # The state holds only the keys of the secure sum in flight, which are safer lost than written down.
    context = Context(run_id=0, node_id=0, node_config=dict(config), state=RecordDict(), run_config={})
    held = data_files(context)
    held.kit.make_private()

    # Work runs beside the event loop, which must go on answering pings.
    in_worker = partial(asyncio.get_running_loop().run_in_executor, ThreadPoolExecutor(1))

    async def answer(message: Message) -> Message:
        return await in_worker(keep_faults_private, message, context, app)  # the app raises on unknown types

    async def offer() -> tuple[str, ...] | str:
        """The participants who can take part now, or else the reason that none can."""
        participants: tuple[str, ...] = (await in_worker(held.node)).samples.participants
        for command in commands:
            if not await asyncio.to_thread(_succeeds, command):
                return f"Resting until `{shlex.join(command)}` succeeds."
        return participants or f"Resting until {files.data} has rows."

    with locked(files.kit / ".lock", busy=f"A daemon is already running with {files.kit}."):
        latest = await offer()
        while True:
            if isinstance(offered := latest, str):
                log.info("%s", offered)
            session = asyncio.ensure_future(
                asyncio.Event().wait() if isinstance(offered, str) else stay_connected(held.kit, answer)
            )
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
