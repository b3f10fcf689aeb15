"""Structured concurrency: asyncio tasks and child processes that end together."""

import asyncio
import multiprocessing
import os
import threading
from collections.abc import Coroutine, Iterable
from typing import Any


async def run_until_first(*jobs: Coroutine[Any, Any, object]) -> None:
    """Run the jobs until one of them ends, cancel the rest, and raise that job's error, if any."""
    tasks = [asyncio.create_task(job) for job in jobs]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        await cancel_all(tasks)
    for task in done:
        task.result()


async def cancel_all(tasks: Iterable[asyncio.Task[Any]]) -> None:
    tasks = list(tasks)
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


def exit_with_parent() -> None:
    """Make this child process exit when its parent does, even by SIGKILL."""
    if (parent := multiprocessing.parent_process()) is None:
        return

    def wait_and_exit() -> None:
        parent.join()
        os._exit(1)  # The main thread may be in native code, or blocked on a pipe.

    threading.Thread(target=wait_and_exit, name="lipflap-parent-watch", daemon=True).start()
