"""The ASGI application that holds the clients' connections.

openpi's client never reconnects, so its connection must not end in a process that runs the policy and may die of it.
"""

import asyncio
import dataclasses
import hmac
import itertools
import json
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

from .. import __version__, _wire
from ..errors import ArgumentError, Error
from .replica import Client, check_same_policy

Event = Mapping[str, Any]
Receive = Callable[[], Awaitable[Event]]
Send = Callable[[Event], Awaitable[None]]
Infer = Callable[[bytes, Client], Awaitable[dict[str, Any]]]

LARGEST_MESSAGE = 16  # MiB; Ray's proxy takes no more
POLICY_VIOLATION, TOO_BIG, INTERNAL_ERROR = 1008, 1009, 1011


@dataclasses.dataclass(frozen=True)
class Rules:
    api_key: str | None = dataclasses.field(default=None, repr=False)
    origins: Sequence[str] = ()  # the browser origins that may connect; "*" is any
    max_clients: int = 64
    max_message: int = LARGEST_MESSAGE

    def __post_init__(self) -> None:
        key = self.api_key
        if key is not None and not (0 < len(key) <= 1024 and key.isascii() and key.isprintable()):
            raise ArgumentError("the API key must be one line of 1 to 1024 ASCII characters")
        if not 1 <= self.max_message <= LARGEST_MESSAGE or not 1 <= self.max_clients <= 4096:
            raise ArgumentError(f"max_message must be from 1 to {LARGEST_MESSAGE} MiB, and max_clients from 1 to 4096")
        if isinstance(self.origins, str):
            raise ArgumentError("origins must be a list")

    def refusal(self, headers: Mapping[bytes, bytes]) -> tuple[int, str] | None:
        allowed = {origin.rstrip("/").encode() for origin in self.origins}
        if b"origin" in headers and not allowed & {b"*", headers[b"origin"]}:
            return 403, "browser origins are refused; start the fleet with --allow-origin to let one in\n"
        scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
        is_known_scheme = scheme.lower() in (b"api-key", b"bearer")
        if self.api_key and not (is_known_scheme and hmac.compare_digest(given.strip(), self.api_key.encode())):
            return 401, "the API key is missing or wrong; send it as `Authorization: Api-Key KEY`\n"
        return None


async def _respond(send: Send, status: int, body: str, kind: bytes = b"text/plain; charset=utf-8") -> None:
    await send({"type": "http.response.start", "status": status, "headers": [(b"content-type", kind)]})
    await send({"type": "http.response.body", "body": body.encode()})


async def _end(send: Send, code: int, problem: str) -> None:
    await send({"type": "websocket.send", "text": problem})
    await send({"type": "websocket.close", "code": code})


class Gateway:
    def __init__(self, rules: Rules, description: Mapping[str, Any], infer: Infer) -> None:
        self._rules, self._description, self._infer = rules, description, infer
        self._clients = 0
        self._numbers = itertools.count(1)

    async def __call__(self, scope: Event, receive: Receive, send: Send) -> None:
        refusal = self._rules.refusal(dict(scope["headers"]))
        if scope["type"] == "http":
            await self._answer_http(scope["path"], refusal, send)
            return
        await receive()
        if refusal or self._clients >= self._rules.max_clients:
            await send({"type": "websocket.close", "code": POLICY_VIOLATION})  # the client sees HTTP 403
            return
        self._clients += 1
        try:
            await send({"type": "websocket.accept"})
            await send({"type": "websocket.send", "bytes": _wire.pack(self._description["recipe"]["metadata"] or {})})
            await self._converse(receive, send)
        finally:
            self._clients -= 1

    def _describe(self) -> dict[str, Any]:
        """As `pirun serve` does, which is without paths."""
        actions = self._description["recipe"]["actions"]
        shown = (
            "family",
            "framework",
            "device",
            "precision",
            "rtc_modes",
            "fingerprint",
            "allow",
            "warm_up_ms",
            "recipe",
        )
        return {
            "version": 1,
            "pirun": __version__,
            "horizon": actions["horizon"],
            "action_width": actions["width"],
            "noise_width": actions["padded_width"],
            "max_message_bytes": self._rules.max_message << 20,
        } | {name: self._description.get(name) for name in shown}

    async def _answer_http(self, path: str, refusal: tuple[int, str] | None, send: Send) -> None:
        if path == "/healthz":
            await _respond(send, 200, "OK\n")
        elif refusal:
            await _respond(send, *refusal)
        elif path == "/describe":
            await _respond(send, 200, json.dumps(self._describe()), b"application/json")
        else:
            await _respond(send, 426, "This is a pirun fleet. Connect with a WebSocket client such as openpi's.\n")

    async def _converse(self, receive: Receive, send: Send) -> None:
        """Listens during each inference too, so that the work of a client that has left is dropped."""
        client = Client(f"client {next(self._numbers)}")
        last_round: dict[str, float] = {}

        async def receive_with_time() -> Event:
            return {**await receive(), "arrived": time.time()}

        incoming = asyncio.ensure_future(receive_with_time())
        try:
            while True:
                round_start = time.perf_counter()
                event = await incoming
                if event["type"] != "websocket.receive":
                    return
                incoming = asyncio.ensure_future(receive_with_time())
                client = dataclasses.replace(client, arrived=event["arrived"])
                reply = await self._work(event.get("bytes"), client, incoming, send)
                if reply is None:
                    return
                client = Client(client.name, reply.pop("history"), reply["actions"], is_ahead=incoming.done())
                timing = reply["server_timing"]
                reply["server_timing"] = {"infer_ms": timing["infer_ms"], **last_round, "wait_ms": timing["wait_ms"]}
                await send({"type": "websocket.send", "bytes": _wire.pack(reply)})
                last_round = {"prev_total_ms": 1e3 * (time.perf_counter() - round_start)}
        finally:
            incoming.cancel()

    async def _work(
        self, message: bytes | None, client: Client, incoming: "asyncio.Future[Event]", send: Send
    ) -> dict[str, Any] | None:
        """None if the connection has ended."""
        if message is None:
            await _end(send, INTERNAL_ERROR, "the message is text, but must be binary MessagePack")
            return None
        if len(message) > self._rules.max_message << 20:
            problem = f"the message is past the limit of {self._rules.max_message} MiB; send JPEGs or smaller frames"
            await _end(send, TOO_BIG, problem)
            return None
        work = asyncio.ensure_future(self._infer(message, client))
        try:
            either: list[asyncio.Future[Any]] = [work, incoming]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            has_left = incoming.done() and incoming.result()["type"] != "websocket.receive"
            if has_left:
                return None
            reply = await work
            check_same_policy(self._description["fingerprint"], reply["fingerprint"])
            return reply
        except Error as problem:
            await _end(send, INTERNAL_ERROR, str(problem))
            return None
        finally:
            work.cancel()
