"""With no verb: trtexec's flags, log lines, exports and child protocol."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper
from program import (
    BRIEFLY,
    assert_close,
    exported_output,
    pacenote,
    refusal,
    strict_json,
    write_convnet,
    write_model,
    write_sample,
)

NUMBER = r"[0-9.e+-]+"


def test_log_lines_that_scripts_match(model):
    lines = pacenote(f"--onnx={model}", "--percentile=50,99.5", *BRIEFLY).stdout.splitlines()
    assert re.fullmatch(r"&&&& RUNNING TensorRT\.trtexec \[.*\] # .*--onnx=.*", lines[0])
    assert lines[-1].startswith("&&&& PASSED TensorRT.trtexec ")
    assert all(re.match(r"\[\d\d/\d\d/\d{4}-\d\d:\d\d:\d\d\] \[I\] ", line) for line in lines[1:-1])
    times = ", ".join(
        f"{name} = {NUMBER} ms"
        for name in ("min", "max", "mean", "median", r"percentile\(50%\)", r"percentile\(99.5%\)")
    )
    labels = ("Latency", "Enqueue Time", "H2D Latency", "GPU Compute Time", "D2H Latency")
    expected = [
        "=== Performance summary ===",
        f"Throughput: {NUMBER} qps",
        *(f"{label}: {times}" for label in labels),
        f"Total Host Walltime: {NUMBER} s",
        f"Total GPU Compute Time: {NUMBER} s",
    ]
    text = "\n".join(line.partition("[I] ")[2] for line in lines)
    assert re.search("\n".join(expected), text)
    assert re.search(f"Engine built in {NUMBER} sec.", text)


def test_a_saved_engine_matches_onnx_runtime_in_a_new_process(model):
    expected = write_sample(model, "a")
    pacenote("--onnx", model, "--saveEngine", "a.plan", "--skipInference")
    pacenote("--loadEngine=a.plan", "--loadInputs='x:0':a.in", "--exportOutput=out.json", *BRIEFLY)
    assert_close(exported_output("out.json"), expected)


def test_exports(engine):
    exports = ("--exportTimes=t.json", "--exportProfile=p.json", "--exportLayerInfo=l.json")
    pacenote("run", engine, *exports, "--includeDataTransfers", "--profilingVerbosity=detailed", *BRIEFLY)
    times = strict_json("t.json")
    assert len(times) == 3 and len(times[0]) == 12
    for run in times:
        assert min(run["h2dMs"], run["computeMs"], run["d2hMs"]) > 0
        assert run["latencyMs"] == pytest.approx(run["h2dMs"] + run["computeMs"] + run["d2hMs"])
    count, *layers = strict_json("p.json")
    assert count == {"count": 3}
    assert sum(layer["percentage"] for layer in layers) == pytest.approx(100)
    info = strict_json("l.json")
    assert [layer["Name"] for layer in info["Layers"]] == [layer["name"] for layer in layers]
    assert info["Bindings"] == ["x:0", "y"]


def test_exports_stay_json_with_odd_names_and_values():
    name = 'a "b"\\\n'
    ports = [[helper.make_tensor_value_info(port, TensorProto.FLOAT, [3])] for port in ("x", name)]
    write_model("log.onnx", [helper.make_node("Log", ["x"], [name])], *ports)
    np.array([-1, 0, 1], "f").tofile("x.bin")
    pacenote("--onnx=log.onnx", "--loadInputs=x:x.bin", "--exportOutput=o.json", "--exportProfile=p.json", *BRIEFLY)
    assert strict_json("o.json") == [{"name": name, "dimensions": "3", "values": ["nan", "-inf", 0]}]
    assert strict_json("p.json")[1]["name"]


def test_both_minimums_are_met_on_every_stream(engine):
    pacenote("run", engine, "--infStreams=2", "--exportTimes=t.json", *BRIEFLY)
    assert len(strict_json("t.json")) == 6
    pacenote("run", engine, "--warmUp=20", "--duration=0.1", "--iterations=1", "--idleTime=5", "--exportTimes=t.json")
    times = strict_json("t.json")
    assert times[0]["startH2dMs"] >= 20 and times[-1]["endD2hMs"] - times[0]["startH2dMs"] >= 99
    assert len(times) <= 21


@pytest.mark.parametrize("source", ["--onnx=net.onnx", "--loadEngine=net.plan"])
def test_the_worst_pair_decides_and_the_result_file_says_so(model, engine, source):
    wrong = write_sample(model, "a", seed=1) + np.float32(1)
    write_sample(model, "b", seed=2)
    pairs = ["--refPair=0", "--loadInputs=x:0:a.in", "--loadRefOutputs=y:a.out"]
    pairs += ["--refPair=1", "--loadRefOutputs=y:b.out", "--loadInputs=x:0:b.in"]
    words = [source, *pairs, "--accuracyAlgorithm=l1", "--accuracyThreshold=0.1", "--tuningResultFile=r.json", *BRIEFLY]

    assert re.search(rf"Accuracy loss for tensor y \(L1\): {NUMBER}\n", pacenote(*words).stdout)
    assert strict_json("r.json")["accuracy_failed"] is False

    wrong.tofile("a.out")
    assert "&&&& FAILED" in pacenote(*words, status=1).stdout
    result = strict_json("r.json")
    assert result["accuracy_failed"] is True and result["gpu_time_ms"] > 0
    assert result["accuracy_loss"] == {"y": pytest.approx(1, abs=0.05)}


def test_an_inaccurate_engine_does_not_replace_the_old_one(model):
    (write_sample(model, "a") * 2).tofile("a.out")
    Path("old.plan").write_text("old")
    check = ("--loadInputs=x:0:a.in", "--loadRefOutputs=y:a.out", "--accuracyThreshold=0.5")
    assert "not saved" in refusal("build", model, "--saveEngine=old.plan", *check)
    assert Path("old.plan").read_text() == "old"


def test_help_build_route_is_only_json():
    knobs = json.loads(pacenote("--helpBuildRoute").stdout)["tuner_options"]
    assert json.loads(pacenote("--helpBuildRoute", knobs[0]["option"]).stdout)["tuner_options"] == knobs[:1]
    assert "Did you mean '-precision'" in refusal("--helpBuildRoute=precison")


def test_a_route_is_recorded_and_builds_the_same_bytes(model, engine):
    pacenote("build", model, "--saveEngine=a.plan", "--setBuildRoute=-merge_maps=off", "--exportLayerInfo=l.json")
    route = strict_json("l.json")["BuildRoute"]
    assert "-merge_maps=off" in route
    pacenote("build", model, "--saveEngine=b.plan", f"--setBuildRoute={route}")
    assert Path("a.plan").read_bytes() == Path("b.plan").read_bytes() != engine.read_bytes()


def test_the_timing_cache_serves_only_its_own_model(model):
    cache = "--timingCacheFile=timing.cache"
    pacenote("tune", model, "--saveEngine=a.plan", "--precision=fp32", "--tuningTrials=3", cache)
    assert "Using the route" in pacenote("build", model, "--saveEngine=b.plan", cache).stdout
    assert Path("a.plan").read_bytes() == Path("b.plan").read_bytes()
    assert "Using the route" not in pacenote("build", model, "--saveEngine=b.plan", cache, "--noBuilderCache").stdout
    other = write_convnet("other.onnx", output="z")
    assert "Using the route" not in pacenote("build", other, "--saveEngine=b.plan", cache).stdout

    Path("timing.cache").write_text("TensorRT's")
    assert "left alone" in refusal("build", model, "--saveEngine=b.plan", cache, "--builderOptimizationLevel=4")
    assert Path("timing.cache").read_text() == "TensorRT's"


def test_a_cached_route_that_cannot_be_built_is_set_aside(model, engine):
    cache = Path("timing.cache")
    pacenote("tune", model, "--saveEngine=a.plan", "--precision=fp32", "--tuningTrials=1", f"--timingCacheFile={cache}")
    stale = re.sub(r"\t.*", "\t-merge_maps=sideways", cache.read_text())
    cache.write_text(stale)
    result = pacenote("build", model, "--saveEngine=b.plan", f"--timingCacheFile={cache}")
    assert re.search("goes on without it.*sideways", result.stdout + result.stderr)
    assert Path("b.plan").read_bytes() == engine.read_bytes()
    assert cache.read_text() == stale


def test_inspect_lists_every_layer(engine):
    text = pacenote("inspect", engine).stdout
    assert "x:0: fp32 1x4x8x8" in text and "y: fp32 1x2x8x8" in text
    for layer in ("first", "second"):
        assert re.search(rf"^{layer}\S* +fp32 +\d+\.\d+ +\S+", text, re.MULTILINE)


def test_flags_without_effect_only_warn(model):
    result = pacenote(f"--onnx={model}", "--useCudaGraph", "--memPoolSize=workspace:1G", "--noSpinWait=false", *BRIEFLY)
    assert "[W] --useCudaGraph is ignored" in result.stderr and "[W] --memPoolSize is ignored" in result.stderr


def test_a_verb_does_not_call_itself_trtexec(model):
    lines = pacenote("build", model, "--saveEngine=b.plan").stdout.splitlines()
    assert lines[0].startswith("&&&& RUNNING pacenote [") and lines[-1].startswith("&&&& PASSED pacenote [")
