"""Image files, against TensorFlow's codecs."""

import itertools
import struct
import zlib

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from op_cases import Case, check_cases, check_failures, int32

raw = tf.raw_ops


def picture(rng, height=45, width=61, channels=3):
    y, x, c = np.ogrid[:height, :width, :channels]
    return np.uint8(120 + 90 * np.sin(x / (4 + c)) * np.cos(y / 7) + rng.integers(30, size=(height, width, channels)))


def text(data):
    return np.array(data, object)


def stock_jpeg(image, **options):
    with tf.Graph().as_default(), tf.Session() as session:
        return session.run(raw.EncodeJpeg(image=image, **options))


def chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def png(rng, color_type, bits, keyed=False, interlaced=False, size=(9, 11), claimed=None):
    height, width = size
    samples = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}[color_type]
    adam7 = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2), (1, 0, 2, 1)]
    lines = [
        b"\0" + rng.bytes((len(range(left, width, across)) * samples * bits + 7) // 8)
        for top, left, down, across in (adam7 if interlaced else [(0, 0, 1, 1)])
        for _ in range(top, height, down)
    ]
    chunks = [chunk(b"IHDR", struct.pack(">IIBBBBB", *(claimed or size)[::-1], bits, color_type, 0, 0, interlaced))]
    if color_type == 3:
        chunks.append(chunk(b"PLTE", rng.bytes(3 << bits)))
    if keyed:
        chunks.append(chunk(b"tRNS", rng.bytes(2) if color_type == 3 else b"\0\1" * samples))
    chunks += [chunk(b"tEXt", b"Title\0x"), chunk(b"IDAT", zlib.compress(b"".join(lines))), chunk(b"IEND", b"")]
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunks)


def bmp(rng, channels, height, width=5):
    pixels = rng.bytes((channels * width + 3) // 4 * 4 * abs(height))
    return struct.pack("<2sIIIIiiHH24x", b"BM", 54 + len(pixels), 0, 54, 40, width, height, 1, 8 * channels) + pixels


def test_jpeg_decoding(compare, rng):
    cases = []
    for channels, options in (3, {}), (1, {}), (3, {"progressive": True}), (3, {"chroma_downsampling": False}):
        file = text(stock_jpeg(picture(rng, channels=channels), **options))
        settings = [{"channels": 1}, {"channels": 3}, {"ratio": 2}, {"ratio": 8}, {"fancy_upscaling": False}]
        cases += [
            Case("DecodeJpeg", file, **setting) for setting in [{}, {"dct_method": "INTEGER_ACCURATE"}, *settings]
        ]
        windows = [(0, 0, 45, 61), (3, 19, 20, 17), (33, 0, 12, 5), (17, 60, 1, 1)]
        cases += [Case("DecodeAndCropJpeg", file, int32(*window)) for window in windows]
        cases += [Case("DecodeImage", file, dtype=dtype) for dtype in ("uint8", "uint16", "float32")]
        cases += [Case("ExtractJpegShape", file), Case("DecodePng", file)]
    check_cases(compare, cases)


def test_truncated_jpeg(compare, rng):
    whole = stock_jpeg(picture(rng, 160))
    part = text(whole[: len(whole) * 3 // 4])
    check_failures(compare, [Case("DecodeJpeg", part), Case("DecodeJpeg", text(whole[:100]))])
    expected = compare(lambda file: raw.DecodeJpeg(contents=file), text(whole))
    for options in {"try_recover_truncated": True}, {"acceptable_fraction": 0.5}:
        image = compare.on_flowd(lambda file, options=options: raw.DecodeJpeg(contents=file, **options), part)
        assert image.shape == expected.shape and (image[:80] == expected[:80]).all()


def test_png_decoding(compare, rng):
    kinds = [(0, 1), (0, 4), (0, 8), (0, 16), (2, 8), (2, 16), (3, 2), (3, 8), (4, 8), (4, 16), (6, 8), (6, 16)]
    cases = []
    for (color_type, bits), odd in itertools.product(kinds, [False, True]):
        file = text(png(rng, color_type, bits, keyed=odd and color_type < 4, interlaced=odd))
        cases += [Case("DecodePng", file, channels=channels) for channels in (0, 1, 3, 4)]
        cases += [Case("DecodePng", file, channels=4, dtype="uint16"), Case("DecodeImage", file, dtype="float32")]
    check_cases(compare, cases, 1e-7)


def test_bmp_decoding(compare, rng):
    files = [text(bmp(rng, channels, height)) for channels in (1, 3, 4) for height in (3, -3)]
    check_cases(compare, [Case("DecodeBmp", file, channels=channels) for file in files for channels in (0, 3, 4)])


def test_encoding(compare, rng):
    settings = [{}, {"quality": 30, "optimize_size": True}, {"progressive": True, "chroma_downsampling": False}]
    settings.append({"density_unit": "cm", "x_density": 9, "xmp_metadata": "<x/>"})
    images = [picture(rng), picture(rng, channels=1), rng.integers(256, size=(300, 300, 3), dtype="uint8")]
    cases = [Case("EncodeJpeg", image, **setting) for image in images for setting in settings]
    check_cases(compare, [*cases, Case("EncodeJpegVariableQuality", images[0], 55)])

    # zlib's versions compress differently, so TensorFlow reads these back.
    batches = [rng.integers(256, size=(2, 5, 7, channels), dtype="uint8") for channels in (1, 2, 3, 4)]
    batches.append(rng.integers(65536, size=(2, 5, 7, 3), dtype="uint16"))
    encoded = compare.on_flowd(lambda *tensors: [raw.EncodePng(image=t, compression=3) for t in tensors], *batches)
    with tf.Session() as session:
        for files, batch in zip(encoded, batches, strict=True):
            decoded = session.run([raw.DecodePng(contents=file, dtype=batch.dtype) for file in files])
            np.testing.assert_array_equal(decoded, batch)


def test_bad_files(compare, rng):
    jpeg, good = stock_jpeg(picture(rng)), png(rng, 2, 8)
    frame = jpeg.index(b"\xff\xc0") + 5
    huge = [jpeg[:frame] + b"\xf0\0\xf0\0" + jpeg[frame + 4 :], png(rng, 2, 8, claimed=(90_000, 90_000))]
    broken = [b"", b"text", b"\xff\xd8\xff", good[:-30], good[:70] + b"xx" + good[72:], b"BM", bmp(rng, 3, 2)[:-1]]
    windows = [(0, 0, 46, 1), (-1, 0, 2, 2), (0, 0, 0, 1), (0, 0, 1)]
    check_failures(
        compare,
        [
            *(Case("DecodeImage", text(file)) for file in broken + huge),
            *(Case("DecodeAndCropJpeg", text(jpeg), int32(*window)) for window in windows),
            Case("DecodeAndCropJpeg", text(good), int32(0, 0, 1, 1)),
            Case("DecodeJpeg", text(jpeg), channels=4),
            Case("DecodeJpeg", text([jpeg])),
            Case("DecodeBmp", text(jpeg)),
            Case("ExtractJpegShape", text(good)),
            Case("EncodeJpeg", picture(rng, channels=2)),
            Case("EncodeJpeg", picture(rng, height=0)),
            Case("EncodeJpegVariableQuality", picture(rng), 101),
            Case("EncodePng", picture(rng, channels=5)),
            Case("EncodePng", picture(rng, width=0)),
        ],
    )
    with pytest.raises(tf.errors.UnimplementedError, match="GIF"):
        compare.on_flowd(lambda file: raw.DecodeImage(contents=file), text(b"GIF89a"))
