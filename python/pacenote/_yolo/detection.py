"""Plain detection from pixels to boxes in one call of a `Detector`, which on a GPU is one CUDA graph."""

from typing import Any

import numpy as np
import torch
from ultralytics.engine.results import Results
from ultralytics.models.yolo.detect import DetectionPredictor

from .._core import Error
from .._detector import Detector


class EnginePredictor(DetectionPredictor):
    """Whatever a `Detector` cannot do exactly as Ultralytics would takes the inherited steps."""

    _limits: tuple[float, float, int] | None = None
    _detector: Detector | None = None
    _frames: list[Any] | None = None

    def _detector_for(self, frames: Any) -> Detector | None:
        is_colour = isinstance(frames, list) and all(f.dtype == np.uint8 and f.shape[2:] == (3,) for f in frames)
        if not is_colour or self.model.dynamic or self.args.classes is not None or self.args.agnostic_nms:
            return None
        limits = (self.args.conf, self.args.iou, self.args.max_det)
        if limits != self._limits:
            self._limits = limits
            try:
                self._detector = Detector(
                    self.model.model,
                    min_score=limits[0],
                    max_overlap=limits[1],
                    max_detections=limits[2],
                    preprocess="ultralytics",
                )
            except Error:  # A head or a limit that it does not know.
                self._detector = None
        return self._detector

    def preprocess(self, im: Any) -> Any:
        self._frames = im if self._detector_for(im) else None
        if self._frames is None:
            return super().preprocess(im)
        return torch.empty((len(im), 3, *self.imgsz), device="meta")  # Only its shape is read, for the log.

    def inference(self, im: Any, *args: Any, **kwargs: Any) -> Any:
        if self._frames is None or self._detector is None:
            return super().inference(im, *args, **kwargs)
        return self._detector.detect_batch(self._frames, bgr=True)

    def postprocess(self, preds: Any, img: Any, orig_imgs: Any, **kwargs: Any) -> Any:
        if self._frames is None:
            return super().postprocess(preds, img, orig_imgs, **kwargs)
        tables = [torch.from_numpy(np.column_stack(found).astype(np.float32)) for found in preds]
        names = self.model.names
        return [
            Results(frame, path, names, boxes=table) for frame, path, table in zip(orig_imgs, self.batch[0], tables)
        ]
