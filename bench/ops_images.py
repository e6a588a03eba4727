"""Rows for the image ops."""

import numpy as np
import tensorflow.compat.v1 as tf

from bench.op_row import Rng, Row, floats, raw_row

raw = tf.raw_ops
SMALL, LARGE = np.array([224, 224], "int32"), np.array([500, 750], "int32")
RATIO, NO_SHIFT = np.array(SMALL / LARGE, "float32"), np.array([0, 0], "float32")


def photo(rng: Rng) -> np.ndarray:
    y, x, c = np.ogrid[:1000, :1500, :3]
    return np.array(120 + 90 * np.sin(x / (20 + c)) * np.cos(y / 30) + rng.integers(12, size=(1000, 1500, 3)), "uint8")


def photo_file(rng: Rng, op: str) -> np.ndarray:
    with tf.Graph().as_default(), tf.Session() as session:
        return np.array(session.run(getattr(raw, op)(image=photo(rng))), object)


def batch(rng: Rng, size: np.ndarray = LARGE) -> np.ndarray:
    return rng.random((4, *size, 3), np.float32)


def boxes(rng: Rng, *shape: int) -> np.ndarray:
    corners = rng.random((*shape, 2), np.float32) * np.float32(0.8)
    return np.concatenate([corners, corners + rng.random((*shape, 2), np.float32) / 5], -1)


def regions(rng: Rng) -> list[np.ndarray]:
    return [boxes(rng, 200), rng.integers(2, size=200, dtype="int32")]


def resize_rows(op: str) -> list[Row]:
    return [
        raw_row(op, "up", lambda rng: [batch(rng, SMALL), LARGE], 1e-3),
        raw_row(op, "down", lambda rng: [batch(rng), SMALL], 1e-3),
        raw_row(op, "down, uint8", lambda rng: [photo(rng)[None], SMALL], 1e-3),
    ]


def transform_row(method: str) -> Row:
    turn = np.array([[0.9, -0.3, 50, 0.3, 0.9, -40, 0, 0]], "float32")
    options = {"interpolation": method, "fill_mode": "REFLECT"}
    return raw_row("ImageProjectiveTransformV2", method.lower(), lambda rng: [batch(rng), turn, SMALL], 1e-3, **options)


ROWS = [
    raw_row("DecodeJpeg", "1500x1000", lambda rng: [photo_file(rng, "EncodeJpeg")]),
    raw_row(
        "DecodeAndCropJpeg",
        "600x500",
        lambda rng: [photo_file(rng, "EncodeJpeg"), np.array([99, 99, 500, 600], "int32")],
    ),
    raw_row("DecodePng", "1500x1000", lambda rng: [photo_file(rng, "EncodePng")]),
    raw_row("EncodeJpeg", "1500x1000", lambda rng: [photo(rng)]),
    raw_row("EncodePng", "400x300", lambda rng: [photo(rng)[:300, :400]], None),
    *(row for op in ("Bilinear", "NearestNeighbor", "Bicubic", "Area") for row in resize_rows("Resize" + op)),
    raw_row("ResizeBilinearGrad", "up", lambda rng: [batch(rng), batch(rng, SMALL)], 1e-3),
    raw_row("ResizeNearestNeighborGrad", "up", lambda rng: [batch(rng), SMALL]),
    raw_row("ResizeBicubicGrad", "up", lambda rng: [batch(rng), batch(rng, SMALL)], 1e-3),
    raw_row("ScaleAndTranslate", "down", lambda rng: [batch(rng), SMALL, RATIO, NO_SHIFT], 1e-3),
    raw_row(
        "CropAndResize",
        "features",
        lambda rng: [floats(rng, 2, 50, 50, 256), *regions(rng), np.array([7, 7], "int32")],
        1e-3,
    ),
    raw_row(
        "CropAndResize",
        "uint8",
        lambda rng: [np.stack([photo(rng)] * 2), *regions(rng), np.array([24, 24], "int32")],
        1e-2,
    ),
    raw_row(
        "CropAndResizeGradImage",
        "features",
        lambda rng: [floats(rng, 200, 7, 7, 256), *regions(rng), np.array([2, 50, 50, 256], "int32")],
        None,
        T=tf.float32,
    ),
    transform_row("NEAREST"),
    transform_row("BILINEAR"),
    raw_row("RGBToHSV", "1.5M pixels", lambda rng: [batch(rng)]),
    raw_row("HSVToRGB", "1.5M pixels", lambda rng: [batch(rng)]),
    *(
        raw_row("Adjust" + op, "1.5M pixels", lambda rng: [batch(rng), np.float32(0.3)])
        for op in ("Hue", "Saturation", "Contrastv2")
    ),
    raw_row(
        "ExtractImagePatches",
        "16x16",
        lambda rng: [batch(rng)],
        ksizes=[1, 16, 16, 1],
        strides=[1, 16, 16, 1],
        rates=[1] * 4,
        padding="SAME",
    ),
    raw_row(
        "NonMaxSuppressionV3",
        "20k boxes",
        lambda rng: [boxes(rng, 20_000), floats(rng, 20_000), np.int32(1000), *np.array([0.5, -9], "float32")],
    ),
    raw_row(
        "CombinedNonMaxSuppression",
        "[4, 2000, 20]",
        lambda rng: [
            boxes(rng, 4, 2000, 1),
            floats(rng, 4, 2000, 20),
            *np.array([100, 100], "int32"),
            *np.array([0.5, 0], "float32"),
        ],
    ),
]
