"""--manifest: tuning what is out of date, and checking it."""

import json
from pathlib import Path

import pytest
from program import pacenote, refusal, strict_json, write_convnet
from sweeping import BEST, ROUTES, built_routes, scripted_builder


def statuses(*flags, status=0):
    pacenote("tune", "--manifest=fleet/fleet.json", *flags, status=status)
    summary = strict_json("fleet/engines/" + ("check.json" if "--check" in flags else "summary.json"))
    return {entry["name"]: entry["status"] for entry in summary["entries"]}


def write_manifest(content):
    Path("fleet").mkdir(exist_ok=True)
    Path("fleet/fleet.json").write_text(content if isinstance(content, str) else json.dumps(content))


@pytest.fixture
def fleet():
    defaults = {"builder": str(scripted_builder()), "log": "builds", "tuneBuildRoutes": ROUTES.partition("=")[2]}
    models = [{"onnx": "a.onnx", "shapes": ["x:1", "x:8"], "targets": "half"}, {"onnx": "b.onnx"}]
    targets = {"half": {"fp16": True}, "full": {}}
    write_manifest({"defaults": {**defaults, "tuningSearch": "mixed-fast"}, "targets": targets, "models": models})
    Path("fleet/a.onnx").write_text("a")
    Path("fleet/b.onnx").write_text("b")
    names = ["a-x_1-half", "a-x_8-half", "b-half", "b-full"]
    assert statuses() == dict.fromkeys(names, "tuned")
    return names


def test_only_what_changed_is_tuned_again(fleet):
    assert Path("fleet/engines/b-full.plan").read_text() == BEST
    builds = built_routes()
    assert statuses() == dict.fromkeys(fleet, "unchanged")
    assert built_routes() == builds

    Path("fleet/b.onnx").write_text("retrained")
    Path("fleet/engines/a-x_1-half.plan").write_text("another engine")
    assert list(statuses("--check", status=1).values()) == ["stale", "unchanged", "stale", "stale"]
    assert list(statuses().values()) == ["tuned", "unchanged", "tuned", "tuned"]
    assert Path("fleet/engines/a-x_1-half.plan").read_text() == BEST


def test_the_check_notices_a_slower_engine(fleet, monkeypatch):
    monkeypatch.setenv("SCRIPTED_MS", "12")
    assert statuses("--check", status=1) == dict.fromkeys(fleet, "slowed")
    assert statuses("--check", "--maxSlowdown=0.25") == dict.fromkeys(fleet, "unchanged")


def test_one_bad_model_does_not_hold_up_a_real_one():
    write_manifest({"defaults": {"tuningTrials": 2.0}, "models": [{"onnx": "missing.onnx"}, {"onnx": "net.onnx"}]})
    write_convnet("fleet/net.onnx")
    assert statuses(status=1) == {"missing": "failed", "net": "tuned"}
    assert statuses("--check", "--maxSlowdown=100", status=1) == {"missing": "failed", "net": "unchanged"}


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("{", "not JSON"),
        ("[" * 100000, "nested too deeply"),
        ('{"models": [], "models": []}', "given twice"),
        ({"model": []}, "Did you mean 'models'?"),
        ({"version": 2}, "must be 1"),
        ({"models": [{"name": "a"}]}, 'Model 1: It needs "onnx"'),
        ({"models": [{"onnx": "a", "tuningTrails": 3}]}, "tuningTrials"),
        ({"models": [{"onnx": "a", "targets": ["x"]}]}, "not among"),
        ({"models": [{"onnx": "x/a"}, {"onnx": "y/a"}]}, "would both write"),
    ],
    ids=range(9),
)
def test_a_bad_manifest_is_refused_before_any_work(content, words):
    write_manifest(content)
    assert words in refusal("tune", "--manifest=fleet/fleet.json")
    assert not Path("fleet/engines").exists()
