"""A builder that speaks trtexec's child protocol. Its engine is its route, and its time a formula of the route.

It takes these flags of its own: --log=FILE (each build adds a line), --sleep=SECONDS, and --gate=FILE (once the log
has --gateAt=N lines, builds wait until that file exists).
"""

import json
import os
import signal
import sys
import time

FAULTS = ["segv", "oom", "hang", "silent", "garbage", "no-time", "nan", "inaccurate", "lying", "no-engine"]
KNOBS = {
    "-fuse": ["off", "on"],
    "-tile": ["16", "32", "64"],
    "-layout": ["nchw", "nhwc"],
    "-fault": ["none", *FAULTS],
    "-idle": [str(value) for value in range(64)],
}
FACTORS = {"-fuse=on": 0.8, "-tile=32": 0.9, "-tile=64": 1.2, "-layout=nhwc": 1.1}


def print_knobs():
    options = [
        {"option": name, "allowed_values": f"{name}=[{'|'.join(values)}]", "default_value": values[0], "help": ""}
        for name, values in KNOBS.items()
    ]
    print("&&&& RUNNING scripted")
    print(json.dumps({"tuner_version": os.environ.get("SCRIPTED_VERSION", "1"), "tuner_options": options}))


def wait_at_gate(flags):
    # By its own place in the log, to which a build on another worker may have added since.
    with open(flags["--log"]) as log:
        place = max(number for number, line in enumerate(log, 1) if line.startswith(f'{{"pid": {os.getpid()},'))
    held = place >= int(flags["--gateAt"])
    while held and not os.path.exists(flags["--gate"]):
        time.sleep(0.02)


def build(flags):
    settings = flags["--setBuildRoute"].split()
    fault = dict(setting.split("=") for setting in settings).get("-fault", "none")
    if "--log" in flags:
        with open(flags["--log"], "a") as log:
            log.write(json.dumps({"pid": os.getpid(), "argv": sys.argv[1:], "flags": flags}) + "\n")
    if "--gate" in flags:
        wait_at_gate(flags)
    time.sleep(60 if fault == "hang" else float(flags.get("--sleep", 0)))

    milliseconds = float(os.environ.get("SCRIPTED_MS", "10")) * (1 if fault == "none" else 0.1)
    for setting in settings:
        milliseconds *= FACTORS.get(setting, 1)
    loss = {"nan": None, "inaccurate": 0.5}.get(fault, 0.001)
    result = {"accuracy_failed": fault in ("inaccurate", "lying"), "accuracy_loss": {"y": loss}}
    if fault != "no-time":
        result["gpu_time_ms"] = milliseconds
    if fault != "no-engine":
        with open(flags["--saveEngine"], "w") as engine:
            engine.write(flags["--setBuildRoute"])
    if fault != "silent":
        with open(flags["--tuningResultFile"], "w") as file:
            file.write("{oops" if fault == "garbage" else json.dumps(result))
    if fault in ("segv", "oom"):
        os.kill(os.getpid(), signal.SIGSEGV if fault == "segv" else signal.SIGKILL)
    return int(fault == "inaccurate")


if __name__ == "__main__":
    given = {word.partition("=")[0]: word.partition("=")[2] for word in sys.argv[1:]}
    sys.exit(print_knobs() if "--helpBuildRoute" in given else build(given))
