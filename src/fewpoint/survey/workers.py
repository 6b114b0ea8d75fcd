"""Where jobs run: here, or on a Dask cluster that shares this machine's storage."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fewpoint import extras
from fewpoint.errors import FewpointError, FileError, warn

# Takes a function and each job's arguments, and yields each job's number with its result or its error.
Runner = Callable[[Callable[..., Any], Sequence[tuple[Any, ...]]], Iterator[tuple[int, Any]]]


def _attempt(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    try:
        return function(*arguments)
    except FewpointError as error:
        return error


def _here(function: Callable[..., Any], jobs: Sequence[tuple[Any, ...]]) -> Iterator[tuple[int, Any]]:
    return enumerate(_attempt(function, arguments) for arguments in jobs)


@contextmanager
def runner(scheduler: str | None, scratch: Path) -> Iterator[Runner]:
    if scheduler is None:
        yield _here
        return
    extras.require("cluster", "--scheduler")
    import distributed

    try:
        client = distributed.Client(scheduler, timeout=10, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise FileError(scheduler, f"cannot reach a scheduler there: {str(error).splitlines()[0]}") from error

    def on_cluster(function: Callable[..., Any], jobs: Sequence[tuple[Any, ...]]) -> Iterator[tuple[int, Any]]:
        futures = {
            client.submit(_attempt, function, arguments, pure=False): number for number, arguments in enumerate(jobs)
        }
        try:
            for future, result in distributed.as_completed(futures, with_results=True, loop=client.loop):
                yield futures[future], result
        except (distributed.KilledWorker, distributed.CancelledError) as error:
            raise ConnectionError(f"{scheduler}: the cluster lost a job for good; run again to resume") from error

    with client:
        if not (seen := client.run(scratch.is_dir)):
            warn(f"{scheduler} has no workers yet, so the job waits for one")
        if not all(seen.values()):
            raise FileError(
                scratch.parent, "a worker cannot see this folder, and all must share it under the same path"
            )
        yield on_cluster
