"""Overlapping changes, with a stand-in for the slow preparation."""

import asyncio
import random

import pytest

from lipflap.engine import InputError, Settings
from lipflap.engine.changes import Change, ChangeQueue, SessionState

BAD_ZOOM = 3


def apply_all(changes):
    """The final state, the last that was prepared, and which changes failed."""
    prepared = [SessionState("first", Settings())]

    async def prepare(requested):
        await asyncio.sleep(0)
        if requested.settings.zoom == BAD_ZOOM or requested.avatar == "bad":
            raise InputError("cannot be prepared")
        prepared.append(requested)

    async def run():
        queue = ChangeQueue(prepared[0], prepare)
        results = await asyncio.gather(*map(queue.apply, changes), return_exceptions=True)
        assert all(result is None or isinstance(result, InputError) for result in results)
        return queue.requested, prepared[-1], [result is not None for result in results]

    return asyncio.run(run())


@pytest.mark.parametrize("failing", [0, 1, 250, 500])
def test_the_work_of_overlapping_changes_grows_linearly(monkeypatch, failing):
    built, check = [], Settings.__post_init__
    monkeypatch.setattr(Settings, "__post_init__", lambda self: built.append(check(self)))
    changes = [Change(None, {"head": index}) for index in range(500 - failing)]
    bad = [Change(None, {"zoom": BAD_ZOOM}) for _ in range(failing)]
    requested, prepared, failed = apply_all(changes + bad)
    assert len(built) < 4 * 500
    assert failed == [False] * len(changes) + [True] * failing
    assert (
        requested
        == prepared
        == SessionState("first", Settings(head=499 - failing if changes else 1))
    )


@pytest.mark.parametrize("seed", range(20))
def test_the_result_is_that_of_the_successful_changes_in_order(seed):
    pick = random.Random(seed).choice
    fields = [{}, {"zoom": 2}, {"zoom": BAD_ZOOM}, {"zoom": 1, "mute": True}, {"mute": "invalid"}]
    changes = [Change(pick([None, None, "a", "b", "bad"]), pick(fields)) for _ in range(12)]
    requested, prepared, failed = apply_all(changes)
    avatar, settings = "first", Settings()
    for change, has_failed in zip(changes, failed, strict=True):
        if not has_failed:
            avatar, settings = change.avatar or avatar, settings.changed(**change.fields)
    assert requested == prepared == (avatar, settings)
