"""Tracking a live camera on a thread of its own, where a backlog cannot build up."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from .face.capture import CameraView, FaceCapture, TrackedFace


class LiveWatcher:
    def __init__(self, tell: Callable[[TrackedFace | None], None]) -> None:
        self._tell, self._watcher = tell, FaceCapture()
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="lipflap-track")
        self._newest: deque[CameraView] = deque(maxlen=1)
        self._job: Future[None] | None = None
        self._fault: Exception | None = None

    def offer(self, view: CameraView) -> None:
        """Replace the view that is waiting. Raises whatever the tracking of an earlier one did."""
        if self._fault:
            raise self._fault
        self._newest.append(view)
        if self._job is None or self._job.running() or self._job.done():
            self._job = self._thread.submit(self._track)

    def close(self) -> None:
        self._thread.submit(self._watcher.close)
        self._thread.shutdown(wait=False)

    def _track(self) -> None:
        try:
            if self._newest:
                self._tell(self._watcher(self._newest.popleft()))
        except Exception as error:
            self._fault = error
