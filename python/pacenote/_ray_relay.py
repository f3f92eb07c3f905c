"""Carries a sweep's jobs to Ray actors, and their replies back. It decides nothing: the search stays in C++.

The program embeds this file and runs it as a script, with a plan as its argument and a socket as its standard input
(src/tune/workers/wire.h gives the lines). Ray ships the classes of a script by value, so a node needs only Ray and the
`pacenote` program.
"""

from __future__ import annotations

import asyncio
import contextlib
import fcntl
import json
import logging
import math
import os
import re
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Message = dict[str, Any]
CHUNK_BYTES = 64 << 20
FIRST_RAY_WITH_TOKENS = (2, 52)
SECONDS_BEFORE_NOTICE = 10
# Names of the files that the accuracy gate looks for near the images.
LABEL_PATTERNS = ("*annotations*.json", "labels.json", "instances.json", "annotations/instances.json", "*.yaml")


class RelayError(Exception):
    """A problem that the user can fix."""


@dataclass
class Plan:
    address: str
    command: list[str]  # A worker's. `marker` stands for the node's folder, before each path.
    marker: str
    files: list[tuple[str, str]]  # The flag and the absolute path.
    cpu_only: bool
    workers: int  # 0: decide from the cluster.
    cpus: float  # 0: the same.
    accelerator: str
    patience: float  # The seconds that a worker may wait for its first share of the cluster.


def warn(message: str) -> None:
    print(f"[{time.strftime('%m/%d/%Y-%H:%M:%S')}] [W] {message}", file=sys.stderr, flush=True)


def stay_on_loopback() -> None:
    """Keeps a Ray instance that this process starts, or joins, from touching the network. Call before importing Ray."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # Despite the name, this makes 127.0.0.1 the node's address.
    from ray._private.node import Node

    # Ray's API server asks the cloud metadata addresses where it runs, even with the dashboard and usage statistics
    # off. Nothing here needs that server, and Ray has no option to leave it out.
    if not hasattr(Node, "start_api_server"):
        raise RelayError("This version of Ray cannot be kept on loopback. Start it yourself, and give its address.")
    setattr(Node, "start_api_server", lambda *_arguments, **_options: None)  # noqa: B010


def connect(address: str) -> None:
    if address == "local":
        # Other users of this machine can reach loopback too. A token of its own also keeps Ray from writing one to ~.
        os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex(32))
    if address == "local" or address.startswith(("127.", "localhost:")):
        stay_on_loopback()
    import ray

    if tuple(map(int, ray.__version__.split(".")[:2])) < FIRST_RAY_WITH_TOKENS:
        warn(f"Ray {ray.__version__} has no tokens, so whoever reaches its ports can run code. Install 2.52 or later.")
    if address == "local":
        ray.init(address="local", include_dashboard=False, logging_level=logging.ERROR)
        return
    # Ray itself would retry an address where nothing listens for many minutes.
    if found := re.fullmatch(r"(?:ray://)?\[?(.+?)]?:(\d+)", address):
        try:
            socket.create_connection((found[1], int(found[2])), timeout=10).close()
        except (OSError, OverflowError) as error:
            raise RelayError(f"No Ray cluster answers at {address} ({error}). Check the address.") from error
    elif address != "auto":
        raise RelayError(f"--ray takes HOST:PORT, 'auto' or 'local', not '{address}'.")
    ray.init(address=address, logging_level=logging.ERROR)


def companions(flag: str, path: Path) -> Iterator[Path]:
    """What a worker reads beside `path`: a model's external weights, or the labels of images."""
    if flag == "onnx" and path.is_file():
        model = path.read_bytes()
        for found in re.finditer(rb"\x0a\x08location\x12([\x01-\x7f])", model):
            name = os.fsdecode(model[found.end() : found.end() + found[1][0]])
            if "\0" not in name and not os.path.isabs(name) and ".." not in Path(name).parts:
                yield path.parent / name
    if flag == "data":
        before, images, after = f"{path}/".rpartition("/images/")
        if images:
            yield Path(before, "labels", after)
        for folder in (path, *list(path.parents)[:2]):
            for pattern in (*LABEL_PATTERNS, f"annotations/*{path.name}.json", "annotations/*_default.json"):
                yield from folder.glob(pattern)


def files_below(path: Path, entered: set[Path]) -> Iterator[Path]:
    """As the program searches a folder: through links, and entering each folder once."""
    if path.is_file():
        yield path
    elif path.is_dir() and path.resolve() not in entered:
        entered.add(path.resolve())
        for child in sorted(path.iterdir()):
            if not child.name.startswith("."):
                yield from files_below(child, entered)


def is_script(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"#!"


def pack(plan: Plan) -> dict[str, list[Any]]:
    """Puts each file that the workers need into Ray's object store, in chunks."""
    import ray

    paths: set[Path] = set()
    for flag, name in plan.files:
        path = Path(name)
        if flag == "builder" and not (path.is_file() and is_script(path)):
            continue
        if not path.exists():
            raise RelayError(f"Cannot read '{name}', which --{flag} names. Check the path.")
        for each in (path, *companions(flag, path)):
            paths.update(files_below(each, set()))
    chunks: dict[str, list[Any]] = {}
    for path in sorted(paths):
        with path.open("rb") as file:
            chunks[str(path)] = []
            while chunk := file.read(CHUNK_BYTES):
                chunks[str(path)].append(ray.put(chunk))
    return chunks


def remove_if_unused(folder: Path) -> None:
    with contextlib.suppress(OSError), (folder / "users").open() as users:
        fcntl.flock(users, fcntl.LOCK_EX | fcntl.LOCK_NB)
        shutil.rmtree(folder)


class NodeWorker:
    """The actor: a `pacenote` worker process, on this node's copy of the files."""

    def __init__(self) -> None:
        self.process: subprocess.Popen[bytes] | None = None

    def set_up(self, plan: Plan, token: str, chunks: dict[str, list[Any]]) -> None:
        import ray

        node = ray.get_runtime_context().get_node_id()[:8]
        self.folder = Path(tempfile.gettempdir(), f"pacenote-node-{token}-{node}")
        for leftover in self.folder.parent.glob("pacenote-node-*"):
            if token not in leftover.name and (leftover / "complete").exists():
                remove_if_unused(leftover)
        self.folder.mkdir(mode=0o700, exist_ok=True)
        self.users = (self.folder / "users").open("w")
        fcntl.flock(self.users, fcntl.LOCK_SH)
        root = self.folder / "files"
        with (self.folder / "unpacking").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            for name, parts in {} if (self.folder / "complete").exists() else chunks.items():
                copy = Path(f"{root}{name}")
                copy.parent.mkdir(parents=True, exist_ok=True)
                with copy.open("wb") as file:
                    file.writelines(ray.get(part) for part in parts)
            (self.folder / "complete").touch()
        self.command = [self.program(plan.command[0], None)]
        for word in plan.command[1:]:
            if word.startswith(prefix := f"--builder={plan.marker}"):
                name = word.removeprefix(prefix)
                self.command.append("--builder=" + self.program(name, Path(f"{root}{name}")))
            else:
                self.command.append(word.replace(plan.marker, str(root)))

    @staticmethod
    def program(name: str, copy: Path | None) -> str:
        beside_python = str(Path(sys.executable).with_name(Path(name).name))
        if found := shutil.which(name) or shutil.which(Path(name).name) or shutil.which(beside_python):
            return found
        if copy is None or not copy.exists():
            raise RelayError(f"{socket.gethostname()} has no '{Path(name).name}'. Install it on every node.")
        copy.chmod(0o700)
        return str(copy)

    def ping(self) -> None:
        """Succeeds only if the actor lives."""

    def run(self, order: Message) -> tuple[Message, bytes | None]:
        if self.process is None or self.process.poll() is not None:
            ours, theirs = socket.socketpair()
            with ours, theirs:
                self.process = subprocess.Popen(self.command, stdin=theirs.fileno(), start_new_session=True)
                self.channel = ours.makefile("rwb")
        engine = self.folder / f"engine-{os.getpid()}"
        if order["job"].get("engine"):
            order["job"]["engine"] = str(engine)
        try:
            self.channel.write(json.dumps(order).encode() + b"\n")
            self.channel.flush()
            if line := self.channel.readline():
                return json.loads(line)["reply"], engine.read_bytes() if engine.exists() else None
            raise ConnectionError("the worker process ended")
        except ConnectionError as error:
            self.interrupt()
            return lost(str(error), started=True), None
        finally:
            engine.unlink(missing_ok=True)

    def interrupt(self) -> None:
        if self.process is not None:
            self.process.kill()  # Its own child sees the channel close, and ends the trial.
            self.process.wait()

    def close(self) -> None:
        self.interrupt()
        self.users.close()
        remove_if_unused(self.folder)


def lost(cause: str, *, started: bool) -> Message:
    return {"kind": "failure", "message": f"Ray reports: {cause}", "worker_lost": True, "started": started}


class Placement:
    """One worker for each GPU, or else one for each node, so that no two trials share a device."""

    def __init__(self, plan: Plan) -> None:
        nodes = list(self.nodes().values())
        kind = f"accelerator_type:{plan.accelerator}"
        with_gpus = [node for node in nodes if node.get("GPU") and (not plan.accelerator or kind in node)]
        if plan.accelerator and not with_gpus:
            kinds = sorted({key.partition(":")[2] for node in nodes for key in node if "accelerator_type:" in key})
            raise RelayError(f"The cluster has no {plan.accelerator} GPU. It has: {', '.join(kinds) or 'none'}.")
        if not nodes:
            raise RelayError("No node of the cluster offers CPUs. Add a worker node.")
        self.taken: dict[int, str] = {}
        self.options: dict[str, Any] = {"scheduling_strategy": "SPREAD"}
        if with_gpus and not plan.cpu_only:
            self.count = plan.workers or int(sum(node["GPU"] for node in with_gpus))
            share = min(node["CPU"] / node["GPU"] for node in with_gpus)
            self.options.update(num_gpus=1, accelerator_type=plan.accelerator or None)
            self.whole_nodes = False
        else:
            by_cpus = sum(int(node["CPU"] / plan.cpus) for node in nodes) if plan.cpus else len(nodes)
            self.count = plan.workers or by_cpus
            share = min(node["CPU"] for node in nodes) / max(1, math.ceil(self.count / len(nodes)))
            self.whole_nodes = not plan.cpus and self.count <= len(nodes)
        if self.count == 0 or plan.cpus > max(node["CPU"] for node in nodes):
            raise RelayError(f"No node has {plan.cpus:g} CPUs. Lower --rayCpus.")
        self.options["num_cpus"] = plan.cpus or (math.floor(share) if share >= 1 else math.floor(share * 1000) / 1000)

    @staticmethod
    def nodes() -> dict[str, dict[str, float]]:
        import ray

        listed: list[Message] = ray.nodes()  # type: ignore[no-untyped-call,unused-ignore]
        return {node["NodeID"]: node["Resources"] for node in listed if node["Alive"] and node["Resources"].get("CPU")}

    async def options_for(self, slot: int) -> dict[str, Any]:
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        while self.whole_nodes:
            self.taken.pop(slot, None)
            for node, resources in self.nodes().items():
                if node not in self.taken.values():
                    self.taken[slot] = node
                    strategy = NodeAffinitySchedulingStrategy(node, soft=False)
                    return {"num_cpus": math.floor(resources["CPU"]), "scheduling_strategy": strategy}
            await asyncio.sleep(1)  # Until a node replaces the one that was lost.
        return self.options


class Relay:
    def __init__(self, plan: Plan, writer: asyncio.StreamWriter) -> None:
        import ray

        self.plan = plan
        self.writer = writer
        self.placement = Placement(plan)
        self.chunks = pack(plan)
        self.token = secrets.token_hex(8)
        self.actor_class: Any = ray.remote(NodeWorker)
        self.actors: dict[int, Any] = {}
        self.placed: set[int] = set()
        self.has_told_of_waiting = False
        self.running: dict[int, asyncio.Future[Any]] = {}
        self.tasks: dict[int, asyncio.Task[None]] = {}

    async def await_room(self, actor: Any) -> None:
        """Ray queues an actor, silently and for ever, while other jobs hold what it needs."""
        import ray

        started = asyncio.ensure_future(actor.ping.remote())
        await asyncio.wait([started], timeout=min(SECONDS_BEFORE_NOTICE, self.plan.patience))
        if not started.done() and self.plan.patience > SECONDS_BEFORE_NOTICE:
            if not self.has_told_of_waiting:
                warn(f"A worker is waiting for its share of the cluster, for up to {self.plan.patience:g} s.")
            self.has_told_of_waiting = True
            await asyncio.wait([started], timeout=self.plan.patience - SECONDS_BEFORE_NOTICE)
        if not started.done():
            started.cancel()
            ray.kill(actor)
            raise RelayError(
                f"The cluster had no room for a worker in {self.plan.patience:g} s. "
                "Free some of it, ask for less with --rayCpus, or wait longer with --rayWait."
            )
        started.result()

    async def actor_for(self, slot: int) -> Any:
        if slot in self.actors:
            if stale := self.running.pop(slot, None):
                while not stale.done():
                    await self.actors[slot].interrupt.remote()
                    await asyncio.wait([stale], timeout=0.2)
            await self.actors[slot].ping.remote()
        else:
            actor = self.actor_class.options(max_concurrency=2, **await self.placement.options_for(slot)).remote()
            if slot not in self.placed:  # The sweep itself limits the wait for a lost worker's replacement.
                await self.await_room(actor)
                self.placed.add(slot)
            await actor.set_up.remote(self.plan, self.token, self.chunks)
            self.actors[slot] = actor
        return self.actors[slot]

    async def carry(self, order: Message) -> None:
        from ray.exceptions import RayError, RayTaskError

        slot, started = order["worker"], False
        try:
            actor = await self.actor_for(slot)
            started = True
            self.running[slot] = asyncio.ensure_future(actor.run.remote(order))
            reply, engine = await asyncio.shield(self.running[slot])
            if engine is not None:
                await asyncio.to_thread(Path(order["job"]["engine"]).write_bytes, engine)
        except RayTaskError as error:
            reply = {"kind": "failure", "message": str(error.cause)}
        except RayError as error:
            self.actors.pop(slot, None)
            reply = lost(str(error).strip().partition("\n")[0], started=started)
        except RelayError as error:
            reply = {"kind": "failure", "message": str(error)}
        except Exception as error:  # Every job must get a reply, or the sweep would wait for ever.
            reply = {"kind": "failure", "message": f"The relay failed: {error}"}
        self.running.pop(slot, None)
        send(self.writer, {"worker": slot, "reply": reply})

    async def serve(self, reader: asyncio.StreamReader) -> None:
        send(self.writer, {"worker": self.placement.count})
        with contextlib.suppress(ConnectionError):
            while (line := await reader.readline()).endswith(b"\n"):
                order = json.loads(line)
                if "job" in order:
                    self.tasks[order["worker"]] = asyncio.create_task(self.carry(order))
                else:
                    self.tasks[order["worker"]].cancel()
                    send(self.writer, {"worker": order["worker"]})
        for task in self.tasks.values():
            task.cancel()
        closing = asyncio.gather(*(actor.close.remote() for actor in self.actors.values()), return_exceptions=True)
        await asyncio.wait([closing], timeout=5)


def send(writer: asyncio.StreamWriter, message: Message) -> None:
    writer.write(json.dumps(message).encode() + b"\n")


async def relay(plan: Plan) -> None:
    # Ray's own processes must not inherit the channel, or the tuner would not see this one end.
    channel = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    reader, writer = await asyncio.open_unix_connection(sock=channel, limit=1 << 30)
    try:
        connect(plan.address)
        ready = Relay(plan, writer)
    except ModuleNotFoundError as error:
        message = f"--ray needs Ray, but {sys.executable} has {str(error).lower()}. Run: pip install 'pacenote[ray]'"
    except (RelayError, OSError, RuntimeError, ValueError) as error:
        message = str(error)
    else:
        await ready.serve(reader)
        return
    send(writer, {"reply": {"kind": "failure", "message": message}})
    await writer.drain()


if __name__ == "__main__":
    sys.path = [entry for entry in sys.path if entry]  # The working folder holds the user's files, not modules.
    asyncio.run(relay(Plan(**json.loads(sys.argv[1]))))
