"""A fleet's gateway and replica, joined directly."""

import asyncio

from .package import pirun  # noqa: F401  (it must come before its modules)
from .server import pack

from pirun.fleet.gateway import Gateway, Rules  # isort: skip
from pirun.fleet.replica import answer  # isort: skip


def converse(policy, *messages, rules=None, headers=(), eager=False):
    """Returns what the gateway sent. The client waits for each reply before its next message, unless it is eager."""

    async def infer(message, client):
        await asyncio.sleep(0)
        return answer(policy, message, client)

    async def run():
        sent, incoming = [], asyncio.Queue()
        events = [{"type": "websocket.receive", "bytes": pack(m) if isinstance(m, dict) else m} for m in messages]
        for event in [{"type": "websocket.connect"}, *(events if eager else [])]:
            incoming.put_nowait(event)

        async def send(event):
            sent.append(event)
            if "bytes" in event and len(sent) - 2 == len(events):
                incoming.put_nowait({"type": "websocket.disconnect"})
            elif "bytes" in event and not eager:
                incoming.put_nowait(events[len(sent) - 2])

        gateway = Gateway(rules or Rules(), policy.description, infer)
        await gateway({"type": "websocket", "headers": list(headers)}, incoming.get, send)
        return sent

    return asyncio.run(run())
