"""Pictures in, detections out."""

import pathlib
from collections.abc import Iterable
from os import PathLike
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import _core
from ._background import Job
from ._building import ClassNames, Path, class_names_text
from ._engine import Engine, load

_ORIENTATION_TAG = 0x0112


class Detections(NamedTuple):
    """The best comes first. Each box is x1, y1, x2, y2, in the picture's own pixels."""

    boxes: NDArray[np.float32]
    scores: NDArray[np.float32]
    labels: NDArray[np.int32]


class FileDetections(NamedTuple):
    path: pathlib.Path
    width: int
    height: int
    detections: Detections
    error: str  #: Why the file was skipped. Empty if it was read.


def _from_pillow(image: Any) -> Any:
    """The pixels that its file gives: upright, and with 16-bit levels scaled where Pillow would clip them."""
    from PIL import ImageOps

    if image.getexif().get(_ORIENTATION_TAG, 1) != 1:
        image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I;16") or (image.mode == "I" and image.format == "PNG"):
        return (np.asarray(image) >> 8).astype(np.uint8)
    if image.mode in ("I", "F"):
        raise _core.Error(f"A Pillow image of mode {image.mode} has no set brightness. Scale it to uint8.")
    return image.convert("RGBA" if "transparency" in image.info else "RGB")


def _pixels(image: Any) -> NDArray[np.uint8]:
    """Height x width x 3, with the bytes of each row adjacent."""
    if hasattr(image, "getpalette"):
        image = _from_pillow(image)
    array = np.asarray(image)
    if array.ndim == 2:
        array = array[..., None]
    if array.dtype != np.uint8 or array.ndim != 3 or array.shape[2] not in (1, 3, 4):
        raise _core.Error(f"An image must be uint8 and height x width x 3, not {array.dtype} of {array.shape}.")
    if array.shape[2] != 3:
        array = array[..., [0, 0, 0] if array.shape[2] == 1 else [0, 1, 2]]
    in_rows = array.strides[1:] in ((3, 1), (3, -1)) and abs(array.strides[0]) >= 3 * array.shape[1]
    return array if in_rows else array.copy()


class Detector:
    """Resizes pictures of any size, runs the engine and decodes its boxes. Any thread may call it."""

    def __init__(
        self,
        engine: Engine | Path,
        *,
        min_score: float = 0.25,
        max_overlap: float = 0.7,
        max_detections: int = 300,
        preprocess: str = "",
        head: str = "",
        class_names: ClassNames = "",
    ) -> None:
        core = (engine if isinstance(engine, Engine) else load(engine))._core
        names = class_names_text(class_names)
        self._core = _core.Detector(core, min_score, max_overlap, max_detections, preprocess, head, names)
        self.class_names = self._core.class_names()

    def __call__(self, image: Any, *, bgr: bool = False) -> Detections:
        """Takes a uint8 array of height x width x 3, a Pillow image, or a file's path. OpenCV's arrays are `bgr`."""
        if not isinstance(image, str | PathLike):
            return Detections(*self._core.detect([_pixels(image)], bgr)[0])
        if pathlib.Path(image).is_dir():
            raise _core.Error(f"{image} is a folder. Use detect_files.")
        (found,) = self.detect_files(image)
        if found.error:
            raise _core.Error(found.error)
        return found.detections

    def detect_batch(self, images: Iterable[Any], *, bgr: bool = False) -> list[Detections]:
        """Fills the engine's batches. The images may differ in size."""
        return [Detections(*found) for found in self._core.detect([_pixels(image) for image in images], bgr)]

    def detect_files(self, paths: Path | Iterable[Path]) -> list[FileDetections]:
        """Files and whole folders, decoded on all cores."""
        listed = [paths] if isinstance(paths, str | PathLike) else list(paths)
        job = Job()
        return [
            FileDetections(path, width, height, Detections(*found), error)
            for path, width, height, found, error in job.run(lambda: self._core.detect_files(listed, job.carry_on))
        ]
