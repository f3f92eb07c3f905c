"""Sweeps as scripts and people run them."""

import contextlib
import json
import os
import pty
import re
import shlex
import signal
import subprocess
from pathlib import Path

import pytest
from program import BRIEFLY, PROGRAM, assert_close, exported_output, pacenote, refusal, write_convnet, write_sample
from scripted_builder import FAULTS
from sweeping import (
    BEST,
    ROUTES,
    built_routes,
    gate_flags,
    is_running,
    json_lines,
    rows,
    running,
    scripted_builder,
    sweep_flags,
    wait_until,
)


def test_the_cache_and_the_log_have_trtexecs_form(model):
    log = pacenote(*sweep_flags(ROUTES, f"--onnx={model.name}")).stdout
    header, *trials = json_lines("best_config.json")
    assert list(header)[:9] == [
        *("tuner_version", "accuracy_algorithm", "accuracy_parameter", "searching_algorithm", "command_line"),
        *("default_build_route", "tuning_expr", "files", "argv"),
    ]
    assert header["accuracy_parameter"] == {"atol": 9.999999747378752e-06, "rtol": 9.999999747378752e-06, "epsilon": 0}
    assert header["files"]["onnx"] == str(model)
    assert shlex.split(header["command_line"]) == header["argv"]
    assert list(trials[1].items())[:6] == [
        *(("iter", 1), ("build_route", "-fuse=off -tile=16 -layout=nhwc"), ("crash", False), ("error_message", "")),
        *(("accuracy_loss", {"y": 0.001}), ("gpu_time", 11)),
    ]
    for line in [
        "Expanded to 5 build route configurations",
        "&&&& TASK_BEGIN [iter=0] BuildRoute = '-fuse=off -tile=16 -layout=nchw'",
        "&&&& TASK_END [iter=4] BuildRoute = '-fuse=on -tile=16 -layout=nchw'",
        "Best iteration: -fuse=on -tile=16 -layout=nchw (gpu_time_ms=8)",
        "Tuning summary: 5 / 5 iterations succeeded.",
        "&&&& PASSED",
    ]:
        assert line in log
    assert "\r" not in log


def test_the_builder_gets_its_own_flags_untouched():
    theirs = ["--useDLACore=1", "--plugins=a b.so", "--fp16", "--shapes=x:1x3"]
    pacenote(*theirs, *sweep_flags("--tuneBuildRoutes", "-fuse=on", "--tuningTimeOut=50", "--saveAllEngines"))
    argv = json_lines("builds")[0]["argv"]
    assert argv[:4] == theirs
    assert [word.partition("=")[0] for word in argv[4:]] == [
        "--log",
        "--setBuildRoute",
        "--saveEngine",
        "--tuningResultFile",
    ]


def test_the_builders_knobs_can_be_listed():
    knobs = json.loads(pacenote("--helpBuildRoute=tile", f"--builder={scripted_builder()}").stdout)["tuner_options"]
    assert [knob["allowed_values"] for knob in knobs] == ["-tile=[16|32|64]"]


def test_all_engines_are_kept_under_their_own_numbers():
    pacenote(*sweep_flags(ROUTES, "--tuningSearch=mixed", "--saveAllEngines"))
    assert len(rows()) == 7
    for row in rows():
        assert Path(f"best.plan.iter{row['iter']}").read_text() == row["build_route"]
    assert Path("best.plan").read_text() == BEST


def test_every_fault_costs_only_its_trial():
    routes = f"--tuneBuildRoutes=-fuse=[off|on] -fault=[{'|'.join(FAULTS)}]"
    pacenote(*sweep_flags(routes, "--trialTimeOut=2"))
    assert Path("best.plan").read_text() == "-fuse=on -fault=none"
    by_fault = {row["build_route"].rpartition("=")[2]: row for row in rows()}
    assert all(by_fault[fault]["error_message"] for fault in FAULTS)
    assert {fault for fault in FAULTS if not by_fault[fault]["crash"]} == {"nan", "inaccurate", "lying"}
    assert by_fault["inaccurate"]["error_message"] == "child exited with status 1"
    assert by_fault["inaccurate"]["gpu_time"] == 1
    assert "timed out" in by_fault["hang"]["error_message"]
    assert not any(is_running(build["pid"]) for build in json_lines("builds"))


def test_the_search_budget_does_not_wait_for_a_hung_trial():
    log = pacenote(*sweep_flags("--tuneBuildRoutes=-fault=[hang] -fuse=[on]", "--tuningTimeOut=2")).stdout
    assert float(re.search(r"Saved best.plan after ([\d.]+) s", log)[1]) < 50
    assert not any("hang" in row["build_route"] for row in rows())


def test_when_nothing_passes_it_shows_the_closest_miss():
    errors = refusal(*sweep_flags("--tuneBuildRoutes=-fault=inaccurate -fuse=[off|on]"))
    assert "Closest miss" in errors and "Loss of y: 0.5" in errors
    assert not Path("best.plan").exists()


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_continue_loses_no_trial_and_keeps_the_best(stop, monkeypatch):
    with running(*sweep_flags(ROUTES, "--tuningSearch=full", *gate_flags(11))) as sweep:
        wait_until(lambda: len(built_routes()) == 11)
        assert "Another sweep is writing" in refusal(*sweep_flags(ROUTES))
        sweep.send_signal(stop)
        assert sweep.wait() == (130 if stop == signal.SIGINT else -9)
    wait_until(lambda: not is_running(json_lines("builds")[-1]["pid"]))
    assert Path("best.plan").read_text() == BEST
    finished = rows()
    with open("best_config.json", "a") as cache:
        cache.write('{"iter":10,"build_ro')
    Path("open").touch()

    Path("elsewhere").mkdir()
    with monkeypatch.context() as patch:
        patch.chdir("elsewhere")
        pacenote("--continue", "--tuningCacheFile=../best_config.json")
    assert rows()[:10] == finished
    assert [row["iter"] for row in rows()] == list(range(12))
    assert built_routes()[11:13] == [row["build_route"] for row in rows()[10:]]
    assert Path("best.plan").read_text() == BEST
    assert not list(Path().glob(".pacenote*"))


def test_continue_names_what_changed(monkeypatch):
    Path("m.onnx").write_text("model")
    Path("x.bin").write_text("data")
    pacenote(*sweep_flags("--tuneBuildRoutes=-fuse=[off|on]", "--onnx=m.onnx", "--loadInputs=x:x.bin", "--shapes=x:1"))
    builds = built_routes()
    pacenote("--continue")
    assert built_routes() == builds
    assert "the shapes changed" in refusal("--continue", "--shapes=x:2")
    Path("x.bin").write_text("other data")
    Path("m.onnx").write_text("retrained")
    monkeypatch.setenv("SCRIPTED_VERSION", "2")
    assert "version changed from '1' to '2'; the data changed; the model changed" in refusal("--continue")


def test_a_dry_run_counts_a_huge_space_from_a_windows_file():
    Path("routes.txt").write_bytes(b"\xef\xbb\xbf# all of it\r\n\r\n" + b"\t-fuse=[off|on] # again\r\n" * 70)
    log = pacenote(
        *sweep_flags("--tuneBuildRouteFile=routes.txt", "--tuningSearch=full", "--dryRun", "--tuningTrials=2")
    ).stdout
    assert f"Expanded to {2**70} build" in log
    assert "[1]:" + "-fuse=off " * 69 + "-fuse=on\n" in log
    assert sorted(os.listdir()) == ["builder", "routes.txt"]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--tuneBuildRoutes=-tyle=[16|32]"], "Did you mean '-tile'?"),
        ([ROUTES, "--tuningSearch=mixed", "--dryRun"], "depend on measurements"),
        ([ROUTES, "--tuningSearch=quick"], "fast, full, mixed, mixed-fast, auto"),
        ([ROUTES, "--tuneBuildRouteFile=f"], "exclude each other"),
        ([ROUTES, "--skipInference"], "--skipInference rules out"),
        ([ROUTES, "--report=missing/r.html"], "Cannot write"),
        ([ROUTES, "--objective=p99"], "reports one time"),
        ([ROUTES, "--devices=0,0"], "twice"),
        ([ROUTES, "--tuningTrials=0"], "at least 1"),
        (["--continue"], "no tuning cache"),
    ],
)
def test_mistakes_are_refused_before_any_build(flags, words):
    assert words in refusal(*sweep_flags(*flags))
    assert os.listdir() == ["builder"]


def test_each_device_gets_a_worker(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")  # With GPUs in sight, those that are absent are left out.
    pacenote(*sweep_flags(ROUTES, "--tuningSearch=full", "--devices=0,3,5", "--sleep=0.05"))
    assert {build["flags"]["--device"] for build in json_lines("builds")} == {"0", "3", "5"}
    assert sorted(row["iter"] for row in rows()) == list(range(12))
    assert Path("best.plan").read_text() == BEST


def test_a_terminal_gets_a_live_line():
    ours, theirs = pty.openpty()
    command = [PROGRAM, "tune", f"--builder={scripted_builder()}", ROUTES, "--sleep=0.1", "--tuningTrials=4"]
    shown = b""
    with subprocess.Popen(command, stdout=theirs, env={**os.environ, "TERM": "xterm"}):
        os.close(theirs)
        with contextlib.suppress(OSError):
            while more := os.read(ours, 4096):
                shown += more
    os.close(ours)
    assert re.search(rb"\x1b\[KTuning, searching: \d trials?, best [\d.]+ ms \([\d.]+x\), \d+ s left\r", shown)


def own_expression():
    knobs = json.loads(pacenote("--helpBuildRoute").stdout)["tuner_options"]
    return "--tuneBuildRoutes=" + next(
        knob["allowed_values"] for knob in knobs if knob["option"] == "-fuse_activations"
    )


def assert_engine_is_right(expected):
    pacenote("run", "best.plan", "--loadInputs=x:0:s.in", "--exportOutput=y.json", *BRIEFLY)
    assert_close(exported_output("y.json"), expected)


def test_tune_saves_an_engine_that_is_right(model):
    expected = write_sample(model, "s")
    log = pacenote(
        "tune", model, "--saveEngine=best.plan", "--precision=fp32", "--tuningTrials=12", "--report=r.html"
    ).stdout
    assert re.search(
        r"Default route: [\d.]+ ms\n.*Winner: +[\d.]+ ms\n.*Gain: .*\n.*Route: .*\n.*Accuracy kept: \S", log
    )
    assert len(rows("best.plan.tuning.jsonl")) == 12
    assert "Layers after" in Path("r.html").read_text()
    assert_engine_is_right(expected)
    assert "the settings changed" in refusal(
        "tune", model, "--saveEngine=best.plan", "--continue", "--maxRelativeError=1"
    )


@pytest.mark.parametrize("builder", [[], [f"--builder={PROGRAM}"]], ids=["in a worker", "as its own child"])
def test_a_trtexec_sweep_holds_every_pair_to_the_threshold(model, builder):
    expected = write_sample(model, "s")
    write_sample(model, "t", seed=2)
    flags = [*builder, f"--onnx={model}", own_expression(), "--saveEngine=best.plan", "--noTF32", *BRIEFLY]
    flags += ["--accuracyAlgorithm=lInf", "--accuracyThreshold=0.01"]
    flags += [
        "--refPair=1",
        "--loadInputs=x:0:s.in",
        "--loadRefOutputs=y:s.out",
        "--refPair=0",
        "--loadInputs=x:0:t.in",
    ]
    assert "Closest miss" in refusal(*flags, "--loadRefOutputs=y:s.out")
    pacenote(*flags, "--loadRefOutputs=y:t.out")
    assert [row["error_message"] for row in rows()] == ["", ""]
    assert_engine_is_right(expected)


def test_a_worker_that_dies_is_replaced():
    model = write_convnet(Path("large.onnx"), (4, 4, 512, 512))  # So that the sweep outlasts the wait below.
    cache = "best.plan.tuning.jsonl"
    flags = ["--saveEngine=best.plan", "--tuningSearch=fast", "--tuningTrials=6", "--duration=0.1", "--warmUp=0"]
    with running("tune", str(model), *flags) as sweep:
        wait_until(lambda: rows(cache))
        (worker,) = Path(f"/proc/{sweep.pid}/task/{sweep.pid}/children").read_text().split()
        os.kill(int(worker), signal.SIGKILL)
        assert sweep.wait() == 0
    assert len(rows(cache)) == 6
    assert sum("signal 9" in row["error_message"] for row in rows(cache)) <= 1
