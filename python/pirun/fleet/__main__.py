"""python -m pirun.fleet MODEL: deploys a policy, and serves until it is interrupted."""

import argparse
import ipaddress
import json
import os
import secrets
import signal
import site
import sys
import tempfile
import threading
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ..errors import Error

NAME = "pirun"
KEY_VARIABLE = "PIRUN_API_KEY"
SETTINGS = (
    "tokenizer backbone preset recipe steps base statistics statistics-set preprocessing prompt-template padding-bin "
    "ignore-tensors default-prompt device compile-mode precision threads cache-dir provider onnxruntime"
)
SWITCHES = "raw strict"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m pirun.fleet", description="Serve a policy from a Ray cluster.")
    add = parser.add_argument
    add("model", help="a folder or file that every machine has, a Hub name, or demo")
    add("--address", help="the Ray cluster, such as auto (default: start one on this machine's loopback)")
    add("--replicas", type=int, default=1, help="copies of the policy (default: 1)")
    add("--gateways", type=int, default=1, help="processes that hold connections (default: 1)")
    add("--cpus", type=int, help="cores reserved for each replica, and its threads (default: none, and every core)")
    add("--gpus", type=float, default=0, help="GPUs reserved for each replica")
    add("--host", default="127.0.0.1", help="where to listen (default: this machine only; 0.0.0.0 is every network)")
    add("--port", type=int, default=8000)
    add("--api-key-file", type=Path, help=f"require the key in this file, in place of ${KEY_VARIABLE}")
    add("--allow-origin", action="append", default=[], metavar="URL", help="let in web pages from here, or * for any")
    add("--max-clients", type=int, default=64, help="connections to each gateway (default: 64)")
    add("--max-message", type=int, default=16, metavar="MIB", help="the size of a request (default and most: 16)")
    add = parser.add_argument_group("as for pirun serve").add_argument
    for name in SETTINGS.split():
        add(f"--{name}", metavar="VALUE")
    for name in SWITCHES.split():
        add(f"--{name}", action="store_true", default=None)
    add("--allow", action="append", default=[], metavar="CHECK,...")
    add("--option", action="append", default=[], metavar="NAME=VALUE")
    add("--provider-option", action="append", default=[], metavar="NAME=VALUE")
    return parser.parse_args()


def start_private_cluster(cleanup: ExitStack) -> None:
    """One that listens on loopback and contacts nobody.

    Even with its usage statistics off, Ray asks the clouds' metadata addresses where it is, unless the home folder has
    a cluster's configuration. So its own processes get another home, with an empty one, and the replicas get ours.
    """
    os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")  # read as Ray is imported
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))  # else it would be kept in one of the two homes
    import ray

    home, folder = str(Path.home()), cleanup.enter_context(tempfile.TemporaryDirectory())
    Path(folder, "ray_bootstrap_config.yaml").write_text("{}\n")
    os.environ.update(PYTHONUSERBASE=site.getuserbase(), HOME=folder)
    cleanup.callback(ray.shutdown)
    ray.init("local", include_dashboard=False, runtime_env={"env_vars": {"HOME": home}})


def build_application(args: argparse.Namespace, rules: Any) -> Any:
    from .deployment import application

    names = f"{SETTINGS} {SWITCHES} allow provider-option".replace("-", "_").split()
    keywords = {name: getattr(args, name) for name in names if getattr(args, name) is not None}
    keywords["options"] = {name: value for name, _, value in (pair.partition("=") for pair in args.option)}
    model = os.path.abspath(args.model) if args.model != "demo" and os.path.exists(args.model) else args.model
    sizes = {name: getattr(args, name) for name in ("replicas", "gateways", "cpus", "gpus")}
    return application(model, rules=rules, names_flags=True, **sizes, **keywords)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def read_key(path: Path) -> str:
    """Windows' editors write a byte-order mark, and PowerShell writes UTF-16."""
    data = path.read_bytes()
    return data.decode(json.detect_encoding(data), errors="replace")


def serve_until_stopped(args: argparse.Namespace, cleanup: ExitStack) -> None:
    from .gateway import Rules

    key = read_key(args.api_key_file) if args.api_key_file else os.environ.get(KEY_VARIABLE)
    rules = Rules(key and key.strip(), args.allow_origin, args.max_clients, args.max_message)
    if not args.address:
        start_private_cluster(cleanup)
    import ray
    from ray import serve

    if args.address:
        ray.init(args.address)
    serve.start(proxy_location="EveryNode", http_options={"host": args.host, "port": args.port})
    cleanup.callback(serve.delete, NAME)
    serve.run(build_application(args, rules), name=NAME)
    stop = threading.Event()
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, lambda *_: stop.set())
    if is_loopback(args.host):
        print("only the cluster's own machines can connect; --host 0.0.0.0 lets others in", file=sys.stderr)
    elif not key:
        print(f"warning: anyone who can reach this port can use the policy; set ${KEY_VARIABLE}", file=sys.stderr)
    print(f"Serving on ws://{args.host}:{args.port}", flush=True)
    stop.wait()


def main() -> None:
    args = parse_arguments()
    if not find_spec("ray"):
        sys.exit("pirun: error: a fleet needs Ray; install pirun with its extra, as in `pip install '.[ray]'`")
    try:
        with ExitStack() as cleanup:
            serve_until_stopped(args, cleanup)
    except (Error, OSError, RuntimeError, ValueError) as problem:
        sys.exit(f"pirun: error: {problem}")


if __name__ == "__main__":
    main()
