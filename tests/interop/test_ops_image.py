"""Resizing, cropping, colour and boxes, against TensorFlow's kernels."""

import itertools

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from harness import random_array
from op_cases import Case, check_cases, check_failures, int32

raw = tf.raw_ops
ALIGNMENTS = [{}, {"align_corners": True}, {"half_pixel_centers": True}]


def floats(*values):
    return np.float32(values)


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "uint8", "int32"])
def test_resize(compare, rng, dtype):
    sizes = [(1, 1), (7, 10), (3, 4), (14, 20), (23, 6)] + ([(90, 71)] if dtype == "float32" else [])

    def build(x):
        results = []
        for size, mode in itertools.product(sizes, ALIGNMENTS):
            smooth = raw.ResizeBilinear(images=x, size=size, **mode)
            nearest = raw.ResizeNearestNeighbor(images=x, size=size, **mode)
            results += [smooth, nearest, raw.ResizeNearestNeighborGrad(grads=nearest, size=(7, 10), **mode)]
            if x.dtype.is_floating:
                results.append(raw.ResizeBilinearGrad(grads=smooth, original_image=x, **mode))
        return results

    compare(build, random_array(rng, (3, 7, 10, 3), dtype), tolerance=2e-2 if dtype == "float16" else 1e-4)


@pytest.mark.parametrize("op", [raw.ResizeBilinear, raw.ResizeNearestNeighbor])
@pytest.mark.parametrize(("shape", "size"), [((2, 2, 1), [2, 2]), ((1, 0, 2, 1), [2, 2]), ((1, 2, 2, 1), [0, 2])])
def test_bad_resizes(compare, op, shape, size):
    compare.fails(lambda x, size: op(images=x, size=size), np.ones(shape), np.int32(size))


@pytest.mark.parametrize(("dtype", "channels"), [("float32", 3), ("uint8", 1), ("float64", 12)])
def test_filtered_resize(compare, rng, dtype, channels):
    kernels = ["lanczos1", "lanczos3", "lanczos5", "gaussian", "box", "triangle", "keyscubic", "mitchellcubic"]
    images, cases = random_array(rng, (2, 13, 10, channels), dtype), []
    original = np.float32(images)
    for size in (1, 1), (13, 10), (4, 3), (29, 7), (50, 61):
        gradient = random_array(rng, (2, *size, channels), "float32")
        cases += [Case("ResizeArea", images, int32(*size), align_corners=corners) for corners in (False, True)]
        for mode in ALIGNMENTS:
            cases.append(Case("ResizeBicubic", images, int32(*size), **mode))
            cases.append(Case("ResizeBicubicGrad", gradient, images if dtype == "float64" else original, **mode))
        for kernel in kernels:
            place = floats(size[0] / 13, size[1] / 10), floats(*rng.choice([0, 0, 1.3, -2], 2))
            options = {"kernel_type": kernel, "antialias": bool(rng.integers(2))}
            cases.append(Case("ScaleAndTranslate", images, int32(*size), *place, **options))
            cases.append(Case("ScaleAndTranslateGrad", gradient, original, *place, **options))
    check_cases(compare, cases, 2e-4)


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_crop_and_resize(compare, rng, dtype):
    images, owners = random_array(rng, (3, 9, 12, 5), dtype), int32(0, 2, 2, 1, 0, 2)
    boxes, cases = np.float32([[0, 0, 1, 1], *rng.uniform(-0.2, 1.2, (5, 4))]), []
    for size, method in itertools.product([(1, 1), (5, 3), (17, 23)], ["bilinear", "nearest"]):
        gradient = random_array(rng, (6, *size, 5), "float32")
        cases.append(Case("CropAndResize", images, boxes, owners, int32(*size), method=method, extrapolation_value=7))
        cases.append(
            Case("CropAndResizeGradImage", gradient, boxes, owners, int32(3, 9, 12, 5), T="float", method=method)
        )
        cases.append(Case("CropAndResizeGradBoxes", gradient, images, boxes, owners))
    cases.append(Case("CropAndResize", images, boxes[:0], owners[:0], int32(2, 2)))
    check_cases(compare, cases, 1e-3)


@pytest.mark.parametrize("dtype", ["float32", "uint8", "int64"])
def test_projective_transform(compare, rng, dtype):
    images, cases = random_array(rng, (2, 7, 9, 3), dtype), []
    for method, mode in itertools.product(["NEAREST", "BILINEAR"], ["CONSTANT", "NEAREST", "REFLECT", "WRAP"]):
        matrices = np.float32(rng.standard_normal((2, 8)) * [1, 1, 9, 1, 1, 9, 0.02, 0.02])
        options = {"interpolation": method, "fill_mode": mode}
        cases.append(Case("ImageProjectiveTransformV3", images, matrices, int32(11, 8), np.float32(2.5), **options))
        cases.append(Case("ImageProjectiveTransformV2", images, matrices[:1], int32(7, 9), **options))
    check_cases(compare, cases, 1e-4)


def test_colour(compare, rng):
    images = rng.random((2, 19, 17, 3), "float32")
    images[0, :9] = images[0, :9].round()  # Greys, and ties between channels.
    cases = [Case(op, images.astype(dtype)) for op in ("RGBToHSV", "HSVToRGB") for dtype in ("float32", "float64")]
    cases += [Case("AdjustHue", x, np.float32(delta)) for x in (images, images - 0.5) for delta in (-0.7, 0, 0.3, 1)]
    cases += [Case("AdjustSaturation", images, np.float32(scale)) for scale in (0, 0.4, 3)]
    cases += [Case("AdjustContrastv2", x, np.float32(1.7)) for x in (images, images[0], images.reshape(2, 3, 17, 19))]
    check_cases(compare, cases, None)


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_patches(compare, rng, dtype):
    images, volumes = random_array(rng, (2, 9, 8, 3), dtype), random_array(rng, (2, 4, 5, 6, 2), dtype)
    cases = []
    for padding, stride, rate in itertools.product(["SAME", "VALID"], [1, 3], [1, 2]):
        flat = {"ksizes": [1, 3, 2, 1], "strides": [1, stride, 2, 1], "rates": [1, rate, 3, 1]}
        solid = {"ksizes": [1, 2, rate, 3, 1], "strides": [1, stride, 1, 2, 1]}
        cases.append(Case("ExtractImagePatches", images, padding=padding, **flat))
        cases.append(Case("ExtractVolumePatches", volumes, padding=padding, **solid))
    check_cases(compare, cases)


def test_glimpses(compare, rng):
    images, cases = rng.uniform(3, 4, (6, 9, 12, 2)).astype("float32"), []
    for op, centered, normalized in itertools.product(["", "V2"], [False, True], [False, True]):
        offsets = np.float32(rng.uniform(-1, 1, (6, 2)) * (1 if normalized else 9))
        options = {"centered": centered, "normalized": normalized, "uniform_noise": False, "noise": "zero"}
        cases.append(Case("ExtractGlimpse" + op, images, int32(4, 5), offsets, **options))
    check_cases(compare, cases)
    for noise in "uniform", "gaussian":
        case = Case(
            "ExtractGlimpseV2", images, int32(30, 30), np.full((6, 2), 9, "float32"), uniform_noise=False, noise=noise
        )
        filled = compare.on_flowd(case, *case.arrays)[0]
        assert 3 <= filled.min() < filled.max() <= 4 and 0.2 < filled.std() < 0.35


def test_non_max_suppression(compare, rng):
    corners, scores = rng.uniform(-0.1, 1.1, (2, 150, 3, 4)).astype("float32"), rng.random((2, 150, 3), "float32")
    boxes, tied, least = corners[0, :, 0], scores[0, :, 0].round(1), np.float32(0.2)
    cases = []
    for limit, overlap in itertools.product([0, 7, 200], np.float32([0, 0.3, 1])):
        cases.append(Case("NonMaxSuppression", boxes, tied, limit, iou_threshold=float(overlap)))
        cases.append(Case("NonMaxSuppressionV2", boxes, tied, limit, overlap))
        cases.append(Case("NonMaxSuppressionV3", boxes, tied, limit, overlap, least))
        cases.append(Case("NonMaxSuppressionV4", boxes, tied, limit, overlap, least, pad_to_max_output_size=True))
        cases += [Case("NonMaxSuppressionV5", boxes, tied, limit, overlap, least, sigma) for sigma in floats(0, 0.5)]
        cases.append(
            Case("NonMaxSuppressionWithOverlaps", rng.random((150, 150), "float32"), tied, limit, overlap, least)
        )
        for own in False, True:
            inputs = corners[:, :, : 3 if own else 1], scores, limit + 1, 40, overlap, least
            cases.append(Case("CombinedNonMaxSuppression", *inputs, pad_per_class=own, clip_boxes=own))
    check_cases(compare, cases, None)


def test_bounding_boxes(compare, rng):
    objects, size = np.sort(rng.random((1, 3, 2, 2), "float32"), 2).reshape(1, 3, 4), int32(375, 500, 3)
    cases = []
    for seed, covered in enumerate(floats(0, 0.1, 0.5, 0.9, 1, 2), 1):
        cases.append(Case("SampleDistortedBoundingBox", size, objects, seed=seed, min_object_covered=float(covered)))
        cases.append(
            Case(
                "SampleDistortedBoundingBoxV2",
                size,
                objects[:, :0],
                covered,
                seed2=seed,
                use_image_if_no_bounding_boxes=True,
            )
        )
        cases.append(
            Case(
                "StatelessSampleDistortedBoundingBox",
                np.int64(size),
                objects,
                covered,
                int32(seed, 5),
                area_range=[0.3, 0.4],
            )
        )
    boxes = np.sort(rng.uniform(-0.3, 1.3, (2, 12, 2, 2)), 2).reshape(2, 12, 4).astype("float32")
    for channels in 1, 3, 4:
        images = np.zeros((2, 20, 15, channels), "float16" if channels == 3 else "float32")
        cases += [Case("DrawBoundingBoxes", images, boxes), Case("DrawBoundingBoxesV2", images, boxes, boxes[0, :5])]
    check_cases(compare, cases, steps=3)


def test_bad_input(compare):
    images, box, one = np.ones((1, 4, 4, 3), "float32"), floats([0, 0, 1, 1]), np.float32(1)
    check_failures(
        compare,
        [
            Case("ResizeBicubic", images, int32(0, 2)),
            Case("ResizeArea", images[0], int32(2, 2)),
            Case("ScaleAndTranslate", images, int32(2, 2), floats(0, 1), floats(0, 0)),
            Case("ScaleAndTranslate", images, int32(2, 2), floats(1), floats(0, 0)),
            Case("CropAndResize", images, box, int32(1), int32(2, 2)),
            Case("CropAndResize", images, box, int32(0, 0), int32(2, 2)),
            Case("CropAndResize", images, box + np.inf, int32(0), int32(2, 2)),
            Case("CropAndResizeGradImage", images, box, int32(0), int32(1, 4, 4, 2), T="float"),
            Case(
                "ImageProjectiveTransformV2", images, np.ones((2, 8), "float32"), int32(2, 2), interpolation="NEAREST"
            ),
            Case("RGBToHSV", images[..., :2]),
            Case("AdjustHue", images, floats(1, 2)),
            Case("AdjustContrastv2", images[0, 0], one),
            Case("ExtractImagePatches", images[0], ksizes=[1] * 4, strides=[1] * 4, rates=[1] * 4, padding="SAME"),
            Case("ExtractGlimpseV2", images, int32(2, 2), floats(0, 0)),
            Case("NonMaxSuppressionV3", box, floats(1, 2), 1, one, one),
            Case("NonMaxSuppressionV3", box, floats(1), 1, one + one, one),
            Case("NonMaxSuppressionV3", box, floats(1), -1, one, one),
            Case("SampleDistortedBoundingBoxV2", int32(4, 4, 3), box[None] * 2, one),
            Case("SampleDistortedBoundingBoxV2", int32(4, 4, 3), box[None, :0], one),
            Case("DrawBoundingBoxes", images, box),
        ],
    )
