#!/usr/bin/env python3
"""How much damage does the accuracy gate catch, and how many right engines does it refuse?

study.py MODELS IMAGES WORK builds engines from damaged copies of ten trained models, and has `pacenote compare` judge
each against the right engine. ONNX Runtime says, on other samples, whether the damage changes the task's result. WORK
keeps the engines, so that a second run only judges them again.
"""

import argparse
import json
import os
import subprocess
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from damage import Shape, damaged, rounded_to_fp16
from tasks import ROOT, Outputs, Sample, Task, tasks

PROGRAM = os.environ.get("PACENOTE", ROOT / "build" / "pacenote")
RIGHT_ROUTES = ("-cpu:tactic=auto", "-cpu:tactic=direct", "-cpu:tactic=winograd", "-merge_maps=off")


def pacenote(*words: Any) -> subprocess.CompletedProcess[str]:
    return subprocess.run([PROGRAM, *map(str, words), "--backend=cpu"], capture_output=True, text=True, check=False)


def session(model: onnx.ModelProto, folded: Path | None = None) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    if folded:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = str(folded)
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])


def outputs_of(model: onnx.ModelProto, samples: list[Sample]) -> Outputs:
    running = session(model)
    return [running.run(None, sample) for sample in samples]


def take_branches(model: onnx.ModelProto, sample: Sample) -> None:
    """Replaces each If by the branch that the sample takes, so that damage can reach inside."""
    while places := [i for i, node in enumerate(model.graph.node) if node.op_type == "If"]:
        before = onnx.ModelProto()
        before.CopyFrom(model)
        del before.graph.node[places[0] :], before.graph.output[:]
        choice = model.graph.node.pop(places[0])
        before.graph.output.append(onnx.ValueInfoProto(name=choice.input[0]))
        taken = "then_branch" if outputs_of(before, [sample])[0][0] else "else_branch"
        branch = onnx.helper.get_node_attr_value(choice, taken)
        ends = [onnx.helper.make_node("Identity", [a.name], [b]) for a, b in zip(branch.output, choice.output)]
        for node in reversed([*branch.node, *ends]):
            model.graph.node.insert(places[0], node)
        model.graph.initializer.extend(branch.initializer)


def fixed_model(task: Task, path: Path) -> onnx.ModelProto:
    """At the samples' shapes and with its constants folded, so that every tensor that is left matters."""
    model = onnx.load(task.path)
    take_branches(model, task.sample(0) | task.constants)
    del model.graph.input[:], model.graph.value_info[:]
    for name, array in task.sample(0).items():
        kind = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, kind, array.shape))
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in task.constants.items())
    model.ir_version = max(model.ir_version, 7)
    session(model, path)
    return onnx.load(path)


def float_shapes(model: onnx.ModelProto, sample: Sample) -> dict[str, Shape]:
    opened = onnx.ModelProto()
    opened.CopyFrom(model)
    names = [name for node in model.graph.node for name in node.output if name]
    del opened.graph.output[:]
    opened.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    values = dict(zip(names, outputs_of(opened, [sample])[0], strict=True)) | sample
    return {name: value.shape for name, value in values.items() if value.dtype == np.float32 and value.ndim > 0}


class Study:
    def __init__(self, task: Task, folder: Path) -> None:
        self.task, self.folder = task, folder
        (folder / "data").mkdir(parents=True, exist_ok=True)
        for number in range(task.count):
            np.savez(folder / "data" / f"{number:03}.npz", **task.sample(2 * number))  # type: ignore[arg-type]
        self.held_out = [task.sample(2 * number + 1) for number in range(task.count)]
        self.model = fixed_model(task, folder / "right.onnx")
        self.shapes = float_shapes(self.model, self.held_out[0])
        self.right = outputs_of(self.model, self.held_out)
        self.save_unchecked(self.model, "right")

    def save_unchecked(self, model: onnx.ModelProto, name: str) -> None:
        path, engine = self.folder / "building.onnx", self.folder / f"{name}.plan"
        if not engine.exists():
            onnx.save(model, path)
            flags = f"--data={self.folder / 'data' / '000.npz'}", "--maxRelativeError=1e30"
            pacenote("build", path, *flags, f"--saveEngine={engine}").check_returncode()

    def refusal(self, name: str) -> str:
        engines = self.folder / "right.plan", self.folder / f"{name}.plan"
        done = pacenote("compare", *engines, f"--data={self.folder / 'data'}", "--iterations=0")
        done.check_returncode()
        return done.stdout.partition("B differs from A.")[2].strip()

    def damage(self, number: int) -> tuple[str, bool]:
        """What the damage is, and whether it changes the task's result."""
        record = self.folder / f"{number}.json"
        if not record.exists():
            fault, model = damaged(self.model, self.shapes, number)
            self.save_unchecked(model, str(number))
            with np.errstate(all="ignore"):
                record.write_text(json.dumps([fault, self.task.changed(self.right, outputs_of(model, self.held_out))]))
        fault, matters = json.loads(record.read_text())
        return fault, matters

    def count(self, mutants: int) -> Counter[str]:
        counts: Counter[str] = Counter()
        for number in range(mutants):
            fault, matters = self.damage(number)
            if matters and not self.refusal(str(number)):
                print(f"  missed: {fault} ({number})", flush=True)
                counts["missed"] += 1
            counts.update(damaged=1, harmful=matters)
        data = f"--data={self.folder / 'data'}"
        for flags in [*((data, f"--setBuildRoute={route}") for route in RIGHT_ROUTES), ("--setBuildRoute=",)]:
            done = pacenote("--skipInference", f"--onnx={self.folder / 'right.onnx'}", *flags)
            if done.returncode != 0:
                print(f"  refused: {flags[-1]}: {done.stderr}", flush=True)
            counts.update(right=1, refused=done.returncode != 0)
        self.save_unchecked(rounded_to_fp16(self.model, self.shapes), "fp16")
        if reason := self.refusal("fp16"):
            print(f"  refused in FP16: {reason}", flush=True)
        counts.update(half_refused=bool(reason))
        return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("models", "images", "work"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--mutants", type=int, default=36, help="for each model")
    parser.add_argument("--only", nargs="*")
    arguments = parser.parse_args()
    total: Counter[str] = Counter()
    for name, task in tasks(arguments.models, arguments.images).items():
        if arguments.only and name not in arguments.only:
            continue
        counts = Study(task, arguments.work / name).count(arguments.mutants)
        print(f"{name} ({task.kind}): {dict(counts)}", flush=True)
        total.update(counts)
    caught = total["harmful"] - total["missed"]
    print(f"Of {total['damaged']} damaged engines, {total['harmful']} change the task's result.")
    print(f"Caught: {caught} ({caught / total['harmful']:.1%}).")
    print(f"Refused: {total['refused']} of {total['right']} right FP32 engines, and {total['half_refused']} in FP16.")


if __name__ == "__main__":
    main()
