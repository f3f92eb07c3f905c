"""Tunes an Ultralytics model, validates it, and tracks with it. Needs `pip install 'pacenote[ultralytics]'`.

python examples/track_with_yolo.py yolo26n.pt coco8.yaml traffic.mp4
"""

import argparse

import pacenote

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model")
parser.add_argument("data")
parser.add_argument("video")
parser.add_argument("--imgsz", type=int)
parser.add_argument("--seconds", type=float, default=60)
given = parser.parse_args()

engine = pacenote.ultralytics.export(given.model, data=given.data, imgsz=given.imgsz, seconds=given.seconds)
model = pacenote.ultralytics.load(engine)
print("mAP50-95:", model.val(data=given.data, plots=False).box.map)
for frame in model.track(given.video, stream=True, verbose=False):
    print("Tracks:", [] if frame.boxes.id is None else frame.boxes.id.int().tolist())
