"""A resumable process pool: each finished job records its outputs, and a rerun skips that job."""

import json
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from functools import partial
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any, NamedTuple

import cv2
from tqdm import tqdm

from ...engine.backends import usable_cores
from ...engine.errors import InputError
from .dataset import FORMAT, JOB_RECORDS, Clip, Dataset
from .sources import SourceFile
from .storage import atomic_path


class Job(NamedTuple):
    source: SourceFile
    inputs: Sequence[Path]  # The job is redone if one of these files changes,
    settings: Sequence[object] = ()  # or one of these values.


# Adds a source's clips to the dataset, and returns JSON-serialisable notes.
JobFunction = Callable[[Dataset, Job], Any]


class JobResult(NamedTuple):
    clips: list[Clip]
    notes: Any
    error: str = ""  # why the source was skipped; empty on success


def run_jobs(
    work: JobFunction, jobs: Sequence[Job], folder: Path, workers: int | None, *, batch: int = 1
) -> list[JobResult]:
    """The results in the order of `jobs`. A worker receives `batch` jobs at a time."""
    results = [_cached_result(job, folder) for job in jobs]
    pending = [index for index, result in enumerate(results) if result is None]
    batches = [pending[first : first + batch] for first in range(0, len(pending), batch)]
    batch_jobs = [[jobs[index] for index in indices] for indices in batches]
    finished = _map_batches(partial(_run, work, folder), batch_jobs, workers or usable_cores())
    hide_bar = None if pending else True
    with tqdm(
        desc="files", total=len(jobs), initial=len(jobs) - len(pending), disable=hide_bar
    ) as bar:
        for indices, batch_results in zip(batches, finished, strict=True):
            for index, result in zip(indices, batch_results, strict=True):
                results[index] = result
            bar.update(len(indices))
    return [result for result in results if result]


def _map_batches(
    run: Callable[[list[Job]], list[JobResult]], batches: list[list[Job]], workers: int
) -> Iterator[list[JobResult]]:
    workers = min(workers, len(batches))
    if workers < 2:
        yield from map(run, batches)
        return
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Workers inherit the variable.
    # A forked worker would inherit the locks of mediapipe's and ONNX Runtime's threads.
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _start_worker)
    try:
        yield from pool.map(run, batches)
    except BrokenProcessPool:
        raise InputError(
            "a worker was killed, perhaps for lack of memory; "
            "run this again with fewer --workers, and it goes on from here"
        ) from None
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker() -> None:
    def exit_with(parent: BaseProcess) -> None:
        parent.join()
        os._exit(1)

    cv2.setNumThreads(1)
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C ends a worker with no traceback.
    threading.Thread(target=exit_with, args=[multiprocessing.parent_process()], daemon=True).start()


def _run(work: JobFunction, folder: Path, jobs: list[Job]) -> list[JobResult]:
    results = []
    for job in jobs:
        dataset, fingerprint = Dataset(folder), _fingerprint(job)
        _record_path(job, folder).unlink(missing_ok=True)  # The job's files will change.
        try:
            notes = work(dataset, job)
        except InputError as error:
            results.append(JobResult([], None, str(error)))
            continue
        record = {
            "stamp": fingerprint,
            "takes": [vars(clip) for clip in dataset.clips],
            "notes": notes,
            "files": {str(p.relative_to(folder)): p.stat().st_size for p in dataset.written},
        }
        with atomic_path(_record_path(job, folder)) as temporary:
            temporary.write_text(json.dumps(record), encoding="utf-8")
        results.append(JobResult(dataset.clips, notes))
    return results


def _cached_result(job: Job, folder: Path) -> JobResult | None:
    """The result in the job's record, if its inputs are unchanged and its outputs intact."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        record = json.loads(_record_path(job, folder).read_bytes())
        intact = all((folder / f).stat().st_size == size for f, size in record["files"].items())
        if intact and record["stamp"] == _fingerprint(job):
            return JobResult([Clip(**clip) for clip in record["takes"]], record["notes"])
    return None


def _record_path(job: Job, folder: Path) -> Path:
    return folder / JOB_RECORDS / f"{job.source.name}.json"


def _fingerprint(job: Job) -> list[object]:
    stats = [(path.name, path.stat()) for path in job.inputs if path.exists()]
    return [FORMAT, *job.settings, *([name, s.st_size, s.st_mtime_ns] for name, s in stats)]
