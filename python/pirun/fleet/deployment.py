"""The Ray Serve deployments: gateways that hold connections, replicas that run the policy, and their roll."""

import asyncio
import logging
import sys
from collections.abc import Mapping
from typing import Any

import ray
from ray import serve
from ray.exceptions import RayActorError

from .._loading import Setting
from ..errors import BadFileError, DeviceError, Error, InputOutputError, ServerError
from .gateway import Event, Gateway, Receive, Rules, Send
from .replica import Client, Roll, answer, open_policy, warm_up

ATTEMPTS = 4  # a request that kills its replicas must not go on through the whole fleet
LASTING = DeviceError, BadFileError, InputOutputError  # after one of these a replica must load again

logger = logging.getLogger("pirun")


def _stay_on_loopback() -> None:
    """Once a deployment is constructed, Ray Serve opens a port for it on every network, even in a cluster that is
    wholly on loopback. It has no setting for that."""
    serving: Any = sys.modules.get("ray.serve._private.replica")
    add_port = getattr(serving, "add_port_to_grpc_server", None)
    if add_port and ray.util.get_node_ip_address() == "127.0.0.1":
        serving.add_port_to_grpc_server = lambda server, address: add_port(server, address.replace("[::]", "127.0.0.1"))


class Registry:
    def __init__(self) -> None:
        _stay_on_loopback()
        self._roll = Roll()

    async def admit(self, fingerprint: str) -> None:
        self._roll.admit(fingerprint)


class Replica:
    async def __init__(  # type: ignore[misc]
        self, model: str, settings: dict[str, Any], names_flags: bool, registry: Any
    ) -> None:
        _stay_on_loopback()
        self._policy = open_policy(model, settings, names_flags)
        self._names_flags = names_flags
        await registry.admit.remote(self._policy.description["fingerprint"])
        self._broken: Error | None = None
        self._turn = asyncio.Lock()
        self._warm_up_ms = warm_up(self._policy)

    async def describe(self) -> dict[str, Any]:
        return self._policy.description | {"warm_up_ms": round(self._warm_up_ms)}

    async def _run(self, message: bytes, client: Client) -> dict[str, Any] | Error:
        async with self._turn:
            try:
                return await asyncio.to_thread(answer, self._policy, message, client, self._names_flags)
            except Error as problem:
                self._broken = problem if isinstance(problem, LASTING) else self._broken
                return problem

    async def infer(self, message: bytes, client: Client) -> dict[str, Any] | Error:
        """An error is returned, as Ray would bury a raised one in its traceback."""
        return await asyncio.shield(self._run(message, client))  # a thread cannot be cancelled, so it keeps its turn

    async def check_health(self) -> None:
        if self._broken:
            raise self._broken


class _ToGateway:
    """Ray wants the ASGI application before there is an instance of the deployment."""

    async def __call__(self, scope: Event, receive: Receive, send: Send) -> None:
        if scope["type"] != "lifespan":
            instance: Any = serve.get_replica_context().servable_object
            await instance.gateway(scope, receive, send)
            return
        for stage in "startup", "shutdown":
            await receive()
            await send({"type": f"lifespan.{stage}.complete"})


class Front:
    async def __init__(self, rules: Rules, replicas: Any) -> None:  # type: ignore[misc]  # Ray awaits it
        _stay_on_loopback()
        self._replicas = replicas
        self.gateway = Gateway(rules, await replicas.describe.remote(), self._infer)

    async def _infer(self, message: bytes, client: Client) -> dict[str, Any]:
        for _ in range(ATTEMPTS):
            response = self._replicas.infer.remote(message, client)
            try:
                result = await response
            except RayActorError as death:
                result = DeviceError(type(death).__name__)
            except asyncio.CancelledError:
                response.cancel()
                raise
            if isinstance(result, dict):
                return result
            if not isinstance(result, LASTING):
                raise result
            logger.warning("a replica failed (%s), so its request goes to another", result)
        raise ServerError(f"{ATTEMPTS} replicas in a row failed on this request: {result}")


def application(
    model: str,
    *,
    replicas: int = 1,
    gateways: int = 1,
    cpus: int | None = None,
    gpus: float = 0,
    rules: Rules | None = None,
    names_flags: bool = False,
    options: Mapping[str, Setting] | None = None,
    **settings: Setting,
) -> Any:
    """For `ray.serve.run`. `cpus` and `gpus` are reserved for each replica; the other keywords are `Policy`'s.

    With `names_flags`, messages name the command line's flags in place of those keywords.
    """
    rules = rules or Rules()
    quiet = {"enable_access_log": False}
    workers = serve.deployment(
        Replica,
        num_replicas=replicas,
        max_ongoing_requests=1,
        ray_actor_options={"num_cpus": cpus or 0, "num_gpus": gpus},
        logging_config=quiet,
    )
    front = serve.deployment(
        serve.ingress(_ToGateway())(Front),
        num_replicas=gateways,
        max_ongoing_requests=rules.max_clients + 16,  # room to refuse clients, and for health checks
        ray_actor_options={"num_cpus": 0},
        logging_config=quiet,
    )
    registry = serve.deployment(Registry, ray_actor_options={"num_cpus": 0}, logging_config=quiet)
    keywords = {"threads": cpus, "options": options, **settings}
    return front.bind(rules, workers.bind(model, keywords, names_flags, registry.bind()))
