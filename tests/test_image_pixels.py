"""The canvas that reaches the workers has the bytes of Pillow's decoding and of transformers'
processor."""

import io
import os
import random
import resource
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps
from transformers.models.glm5_next import Glm5NextImageProcessorPil

from tests.support.chat_apis import CHAT
from tests.support.completions import metrics
from tests.support.images import (
    TOKEN_PIXELS,
    file_of,
    image_part,
    noise,
    with_processor,
)
from tests.support.viewer import viewing

ORIENTATION = 274
UNSCALED = {"min_image_tokens": 1}
NARROW = {"min_image_tokens": 5, "max_image_tokens": 12}


@pytest.fixture(scope="module")
def unscaled(install, seeing_checkpoint, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unscaled") / "model"
    with viewing(install, with_processor(seeing_checkpoint, folder, **UNSCALED)) as viewer:
        yield viewer


def reference_canvas(image, **settings):
    processor = Glm5NextImageProcessorPil(**settings)
    canvas = processor.resize(
        np.asarray(image).transpose(2, 0, 1),
        resample=processor.resample,
        factor=TOKEN_PIXELS,
        temporal_factor=processor.temporal_patch_size,
        min_image_tokens=processor.min_image_tokens,
        max_image_tokens=processor.max_image_tokens,
    )
    return canvas.transpose(1, 2, 0)


def pillow_image(file):
    """Upright and on white. Pillow would clip 16-bit grey, so that gives its high bytes."""
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(file)))
    if image.mode.startswith("I"):
        values = np.asarray(image)
        clear = values == image.info.get("transparency", -1)
        image = Image.fromarray(np.where(clear, 255, values >> 8).astype(np.uint8))
    image = image.convert("RGBA")
    white = Image.new("RGB", image.size, "white")
    white.paste(image, mask=image.getchannel("A"))
    return white


def assert_decodes_as_pillow(viewer, file):
    expected = reference_canvas(pillow_image(file), **UNSCALED)
    assert np.array_equal(viewer.canvas_of(file), expected)


def refusal_of(viewer, file):
    response = viewer.server.post(CHAT.route, CHAT.body([image_part("chat", file)]))
    assert response.status == 400
    return response.json()["error"]["message"]


def test_screenshots_get_the_reference_canvas_by_the_default_settings(install, seeing_checkpoint):
    tokens = {(50, 100): 18, (1080, 1920): 2691, (2160, 3840): 7973}
    with viewing(install, seeing_checkpoint) as viewer:
        for (height, width), count in tokens.items():
            image = noise(height, width, "L")
            canvas = viewer.canvas_of(file_of(image))
            assert canvas.size == count * 3 * TOKEN_PIXELS**2
            assert np.array_equal(canvas, reference_canvas(image.convert("RGB")))


def test_any_size_is_scaled_as_the_reference_scales_it(install, seeing_checkpoint, tmp_path):
    chance = random.Random(0)
    sizes = [(1, 1), (1, 900), (900, 1), (2000, 9), (9, 2000), (28, 140), (84, 112), (85, 112)]
    sizes += [(200, 100), (201, 100), (202, 100), (210, 100)]  # Here the passes change order.
    sizes += [(int(2 ** chance.uniform(1, 9)), int(2 ** chance.uniform(1, 9))) for _ in range(60)]
    model = with_processor(seeing_checkpoint, tmp_path / "model", **NARROW)
    with viewing(install, model) as viewer:
        for size in sizes:
            image = noise(*size)
            canvas = viewer.canvas_of(file_of(image))
            np.testing.assert_array_equal(canvas, reference_canvas(image, **NARROW), str(size))


RGB, RGBA = noise(45, 61), noise(45, 61, "RGBA")
FRAMES = {"save_all": True, "append_images": [noise(45, 61, seed=1)]}
FILES = {
    "png-alpha": (RGBA, "PNG", {}),
    "png-grey-alpha": (noise(45, 61, "LA"), "PNG", {}),
    "png-clear-colour": (RGB.quantize(9), "PNG", {"transparency": 3}),
    "png-16-bit-grey": (Image.frombytes("I;16", (61, 45), RGB.tobytes()), "PNG", {}),
    "png-animated": (RGB, "PNG", FRAMES),
    "jpeg": (RGB, "JPEG", {}),
    "jpeg-grey": (RGB.convert("L"), "JPEG", {}),
    "jpeg-progressive": (RGB, "JPEG", {"progressive": True, "subsampling": 0}),
    "jpeg-cmyk": (noise(45, 61, "CMYK"), "JPEG", {}),
    "webp-lossy": (RGB, "WEBP", {}),
    "webp-lossy-alpha": (RGBA, "WEBP", {}),
    "webp-lossless-alpha": (RGBA, "WEBP", {"lossless": True}),
    "webp-animated": (
        ImageOps.expand(RGBA, 6, 0),
        "WEBP",
        {"lossless": True, "save_all": True, "append_images": [noise(57, 73)]},
    ),
    "gif": (RGB, "GIF", {"interlace": False}),
    "gif-interlaced-clear": (RGB.quantize(9), "GIF", {"interlace": True, "transparency": 3}),
    "gif-animated": (RGB, "GIF", FRAMES),
}


@pytest.mark.parametrize("name", FILES)
def test_a_file_decodes_as_in_pillow_and_is_refused_when_cut(unscaled, name):
    image, kind, options = FILES[name]
    file = file_of(image, kind, **options)
    assert_decodes_as_pillow(unscaled, file)
    assert f"is a damaged {kind}".lower() in refusal_of(unscaled, file[: len(file) // 4]).lower()


def test_a_gif_whose_frame_covers_part_of_its_screen(unscaled):
    file = bytearray(file_of(RGB.quantize(2).point(lambda _: 1), "GIF", optimize=False))
    frame = file.index(b"," + struct.pack("<4H", 0, 0, *RGB.size))
    file[6:10] = struct.pack("<2H", 90, 50)
    file[frame + 1 : frame + 5] = struct.pack("<2H", 7, 11)
    assert_decodes_as_pillow(unscaled, bytes(file))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
def test_every_orientation_comes_out_upright(unscaled, kind):
    for orientation in range(1, 10):
        exif = Image.Exif()
        exif[ORIENTATION] = orientation
        exif.endian = "<>"[orientation % 2]
        assert_decodes_as_pillow(unscaled, file_of(RGB, kind, exif=exif))


def test_the_conformance_files_decode_as_in_pillow(unscaled):
    if "LOCKSTEP_TEST_IMAGES" not in os.environ:
        pytest.skip("LOCKSTEP_TEST_IMAGES names no folder")
    folder = Path(os.environ["LOCKSTEP_TEST_IMAGES"])
    paths = sorted([*folder.rglob("*.png"), *folder.rglob("*.jpg")])
    assert paths
    for path in paths:
        print(path.name)
        assert_decodes_as_pillow(unscaled, path.read_bytes())


def test_a_jpeg_may_have_only_so_many_segments_of_metadata(unscaled):
    file, empty_segment = file_of(RGB, "JPEG"), b"\xff\xe1\x00\x02"
    assert_decodes_as_pillow(unscaled, file[:2] + empty_segment * 1000 + file[2:])
    for count in (1001, 1_000_000):
        padded = file[:2] + empty_segment * count + file[2:]
        assert "over 1000 segments of metadata" in refusal_of(unscaled, padded)


def png_claiming(side):
    file = file_of(RGB)
    header = b"IHDR" + struct.pack(">2I", side, side) + file[24:29]
    return file[:12] + header + struct.pack(">I", zlib.crc32(header)) + file[33:]


def jpeg_claiming(side, **options):
    size = struct.pack(">B2H", 8, RGB.height, RGB.width)
    return file_of(RGB, "JPEG", **options).replace(size, struct.pack(">B2H", 8, side, side), 1)


def webp_claiming(side):
    file = file_of(RGB, "WEBP", lossless=True)
    return file[:21] + struct.pack("<I", (side - 1) << 14 | side - 1) + file[25:]


def gif_claiming(side):
    file = file_of(RGB, "GIF")
    return file[:6] + struct.pack("<2H", side, side) + file[10:]


def test_huge_dimensions_are_refused_from_the_header_under_a_memory_cap(install, seeing_checkpoint):
    files = [claiming(16000) for claiming in (png_claiming, jpeg_claiming, webp_claiming)]
    files += [gif_claiming(65535), png_claiming(2**31 - 1), png_claiming(8193)]
    files += [jpeg_claiming(8192, progressive=True, subsampling=0)]
    with viewing(install, seeing_checkpoint) as viewer:
        viewer.canvas_of(file_of(RGB))  # Each thread has then made its heap.
        # This would meet the cap below if it were decoded again.
        damaged = png_claiming(8000)
        assert "it is a damaged PNG" in refusal_of(viewer, damaged)
        pid = viewer.server.process.pid
        mapped = int(Path(f"/proc/{pid}/statm").read_text().split()[0]) * resource.getpagesize()
        resource.prlimit(pid, resource.RLIMIT_AS, (mapped + (32 << 20),) * 2)
        for file in files:
            assert "image 1: it is too large: " in refusal_of(viewer, file)
        # The cap is real: an image within the limits meets it, and the server goes on.
        # Its file is not at fault, so it is neither left out of a history nor remembered.
        shown = {"role": "user", "content": [image_part("chat", png_claiming(8192))]}
        for history in ([shown], [shown, {"role": "user", "content": "Go on."}]):
            response = viewer.server.post(CHAT.route, {"messages": history})
            assert response.status == 503 and "no memory left" in response.text
        assert "it is a damaged PNG" in refusal_of(viewer, damaged)
        assert viewer.canvas_of(file_of(RGBA)).any()
        assert metrics(viewer.server)["held_bytes"] < 1 << 20
