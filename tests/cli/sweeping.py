"""Sweeps over the scripted builder, in the present folder."""

import contextlib
import json
import subprocess
import sys
import time
from pathlib import Path

from program import PROGRAM

ROUTES = "--tuneBuildRoutes=-fuse=[off|on] -tile=[16|32|64] -layout=[nchw|nhwc]"
BEST = "-fuse=on -tile=32 -layout=nchw"


def scripted_builder():
    path = Path("builder").absolute()
    if not path.exists():
        path.write_text(f"#!{sys.executable} -S\n" + Path(__file__).with_name("scripted_builder.py").read_text())
        path.chmod(0o755)
    return path


def sweep_flags(*more):
    return [f"--builder={scripted_builder()}", f"--log={Path('builds').absolute()}", "--saveEngine=best.plan", *more]


def gate_flags(builds):
    """Holds that build and all later ones, until the file `open` exists."""
    return [f"--gate={Path('open').absolute()}", f"--gateAt={builds}"]


def json_lines(path):
    text = Path(path).read_text() if Path(path).exists() else ""
    return [json.loads(line) for line in text.splitlines(keepends=True) if line.endswith("\n")]


def rows(cache="best_config.json"):
    return json_lines(cache)[1:]


def built_routes():
    return [build["flags"]["--setBuildRoute"] for build in json_lines("builds")]


def wait_until(condition, seconds=90):
    end = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < end, "waited too long"
        time.sleep(0.02)


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


@contextlib.contextmanager
def running(*words):
    with open("sweep.log", "w") as log, subprocess.Popen([PROGRAM, *words], stdout=log, stderr=log) as process:
        try:
            yield process
        finally:
            process.kill()
