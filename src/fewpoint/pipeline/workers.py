"""Where jobs run: here, or on a Dask cluster that shares this machine's storage."""

import logging
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from fewpoint._utils import extras
from fewpoint.errors import FewpointError, FileError, warn

Jobs = Sequence[tuple[Any, ...]]
# Takes a function and each job's arguments, and yields each job's number with its result or its error.
Runner = Callable[[Callable[..., Any], Jobs], Iterator[tuple[int, Any]]]

_CONNECT_SECONDS, _CLOSE_SECONDS = 10, 3


@contextmanager
def runner(scheduler: str | None, scratch: Path) -> Iterator[Runner]:
    if scheduler is None:
        yield _run_here
        return
    extras.require("cluster", "--scheduler")
    import distributed

    logging.getLogger("distributed.client").setLevel(logging.CRITICAL)  # it logs a lost scheduler as a traceback
    try:
        client = distributed.Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise FileError(scheduler, f"cannot reach a scheduler there: {str(error).splitlines()[0]}") from error
    try:
        _check_workers(client, scheduler, scratch)
        yield partial(_run_on_cluster, client, scheduler)
    finally:
        with suppress(OSError, TimeoutError):  # the scheduler may be gone
            client.close(timeout=_CLOSE_SECONDS)


def _attempt(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    try:
        return function(*arguments)
    except FewpointError as error:
        return error


def _run_here(function: Callable[..., Any], jobs: Jobs) -> Iterator[tuple[int, Any]]:
    return enumerate(_attempt(function, arguments) for arguments in jobs)


def _check_workers(client: Any, scheduler: str, scratch: Path) -> None:
    sees_scratch = client.run(scratch.is_dir)
    if not sees_scratch:
        warn(f"{scheduler} has no workers yet, so the job waits for one")
    if not all(sees_scratch.values()):
        raise FileError(scratch.parent, "a worker cannot see this folder, and all must share it under the same path")


def _run_on_cluster(client: Any, scheduler: str, function: Callable[..., Any], jobs: Jobs) -> Iterator[tuple[int, Any]]:
    import distributed

    try:
        name = f"{function.__name__}-{uuid.uuid4().hex}"  # Dask's dashboard groups jobs by the start of their keys
        futures = {
            client.submit(_attempt, function, each, key=f"{name}-{number}"): number for number, each in enumerate(jobs)
        }
        for future, result in distributed.as_completed(futures, with_results=True, loop=client.loop):
            if isinstance(result, distributed.CancelledError):  # which is handed over, not raised
                raise result
            yield futures[future], result
    except Exception as error:
        if client.status == "running" and not isinstance(error, distributed.KilledWorker | distributed.CancelledError):
            raise
        raise FileError(scheduler, "the scheduler was lost, or lost a job for good") from error
