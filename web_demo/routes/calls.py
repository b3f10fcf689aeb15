"""`/calls` and `/overlay/call`: admission, each call's task, and draining at shutdown."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Any

from aiohttp import web

from ...engine import InputError
from ..app_state import AppState, User
from ..auth import authenticate_viewer
from ..call import CallRequest, client_error
from ..capacity import Slot
from ..protocol import ApiError, Json, Message, StartMessage, parse_json_object
from ..stage.overlay import OverlayShot
from ..stage.stage import Stage, Subscription, changed
from ..tasks import cancel_all
from ..transport.websocket import WebSocketStream
from ..workers.pool import WorkerPool

START_TIMEOUT = 10  # seconds for a WebSocket to send its `start`


class CallRouter:
    def __init__(self, app_state: AppState) -> None:
        self._app_state, self._capacity = app_state, app_state.capacity
        self._crew = WorkerPool(app_state.service, app_state.capacity, app_state.config.processes)
        self._tasks: dict[asyncio.Task[None], bool] = {}  # whether a drain waits for each
        self._bookings: set[Subscription] = set()
        self._webrtc_calls: dict[tuple[str, str], asyncio.Task[None]] = {}  # by user and id

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/calls", self._accept_websocket),
            web.post("/calls", self._accept_webrtc),
            web.delete("/calls/{id}", self._hang_up_webrtc),
            web.get("/overlay/call", self._accept_overlay),
        ]

    async def drain(self, seconds: float) -> None:
        """Take no more calls, and give those that are running this long to end."""
        self._capacity.draining = True
        for booking in self._bookings:
            booking.direct({"type": "draining", "seconds": seconds})
        if awaited := [task for task, blocks_drain in self._tasks.items() if blocks_drain]:
            await asyncio.wait(awaited, timeout=seconds)

    async def close(self) -> None:
        self._capacity.draining = True
        await cancel_all(self._tasks)
        await self._crew.close()

    async def _accept_websocket(self, request: web.Request) -> web.StreamResponse:
        return await self._upgrade(request, self._app_state.user(request), True)

    async def _accept_overlay(self, request: web.Request) -> web.StreamResponse:
        user = self._app_state.user_named(
            authenticate_viewer(request, self._app_state.config.tokens)
        )
        try:
            return await self._upgrade(request, user, False)
        except ApiError as error:
            user.stage.overlays.note_refusal(error)
            raise

    async def _upgrade(
        self, request: web.Request, user: User, performs: bool
    ) -> web.StreamResponse:
        socket, seat = WebSocketStream(request), user.stage.new_seat()
        self._capacity.reserve(
            {seat: 1}
        )  # before the upgrade, so that a balancer can try elsewhere
        try:
            await socket.response.prepare(request)
            await asyncio.wait(
                [self._spawn(self._run_websocket_call(socket, user, seat, performs), performs)]
            )
        except ConnectionError:  # The client left before the upgrade.
            raise web.HTTPRequestTimeout from None
        finally:
            self._capacity.release(seat)
        return socket.response

    async def _run_websocket_call(
        self, socket: WebSocketStream, user: User, seat: Slot, performs: bool
    ) -> None:
        failure = None
        try:
            try:
                async with asyncio.timeout(START_TIMEOUT):
                    start = StartMessage.from_message(Message.parse(await socket.receive()))
            except TimeoutError:
                raise InputError(f"start must be sent within {START_TIMEOUT} s") from None
            if not performs:
                start = replace(start, live=True, sound=False)
            async with self._booked(start, user, seat, performs) as booking:
                failure = await self._crew.carry(CallRequest(start, performs), booking, socket)
        except Exception as error:
            failure = client_error(error)
        finally:
            if failure and not performs:
                user.stage.overlays.note_refusal(failure)
            await socket.close(failure)

    async def _accept_webrtc(self, request: web.Request) -> web.Response:
        user, config = self._app_state.user(request), self._app_state.config
        start = StartMessage.from_message(Message(parse_json_object(await request.read())))
        local_address = request.get_extra_info("sockname", ["127.0.0.1"])[0]
        ice = config.ice.for_call(local_address, hosted=not config.is_personal)
        started: asyncio.Future[Json] = asyncio.get_running_loop().create_future()
        key = user.name, secrets.token_hex(8)
        task = self._spawn(self._run_webrtc_call(CallRequest(start, ice=ice), user, started), True)
        self._webrtc_calls[key] = task
        task.add_done_callback(lambda _: self._webrtc_calls.pop(key))
        return web.json_response(await started | {"id": key[1]})

    async def _hang_up_webrtc(self, request: web.Request) -> web.Response:
        """Hang up by HTTP, for a peer with no UDP path. Replies once the capacity is free."""
        if task := self._webrtc_calls.get(
            (self._app_state.user(request).name, request.match_info["id"])
        ):
            await cancel_all([task])
        return web.json_response({})

    async def _run_webrtc_call(
        self, order: CallRequest, user: User, started: asyncio.Future[Json]
    ) -> None:
        failure = None
        try:
            async with self._booked(order.start, user, user.stage.new_seat(), True) as booking:
                booking.on_answer = started.set_result
                failure = await self._crew.carry(order, booking, None)
        except Exception as error:
            failure = client_error(error)
        finally:
            if not started.done():
                started.set_exception(failure or ApiError("full", "The server is stopping."))

    @asynccontextmanager
    async def _booked(
        self, start: StartMessage, user: User, seat: Slot, performs: bool
    ) -> AsyncIterator[Subscription]:
        if performs:
            booked = (await self._stage_for(start, user, seat)).booked(seat, performs=True)
        else:
            shot = OverlayShot.of(start, has_key=bool(self._app_state.config.tokens))
            booked = user.stage.overlays.booked(seat, shot)
        async with booked as booking:
            self._bookings.add(booking)
            try:
                yield booking
            finally:
                self._bookings.remove(booking)

    async def _stage_for(self, start: StartMessage, user: User, seat: Slot) -> Stage:
        if start.query:
            raise InputError("query is for an overlay; a call takes settings")
        if start.stage:
            if start.avatar or start.settings:
                await user.stage.change(start.avatar, start.settings)
            return user.stage
        if seat.reserved:  # It was given before the call said that it is not the stage's.
            self._capacity.release(seat)
            seat.reserved = False
        settings = changed(self._app_state.service.settings, start.settings)
        return Stage(user.library, self._capacity, start.avatar or user.stage.avatar_id, settings)

    def _spawn(self, job: Coroutine[Any, Any, None], blocks_drain: bool) -> asyncio.Task[None]:
        self._tasks[task := asyncio.create_task(job)] = blocks_drain
        task.add_done_callback(self._tasks.pop)
        return task
