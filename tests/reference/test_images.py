import io
import struct
import tracemalloc
import warnings
import zlib

import numpy as np
import pytest
from PIL import Image, ImageFile, PngImagePlugin

import spec_ref as flow
from conformance.harness.pictures import encoded, smooth
from spec_ref.kernels import image_decoding, image_resize


@pytest.fixture
def decode(tmp_path):
    def through_a_part(content, color_space="RGB"):
        with flow.OFRecordWriter(tmp_path / "part-0") as writer:
            writer.write({"encoded": content})
        batch = flow.nn.OFRecordReader(tmp_path)()
        return flow.nn.OFRecordImageDecoder("encoded", color_space)(batch).numpy()[0]

    return through_a_part


def claiming(side):
    """A tiny PNG whose header gives this width and height."""
    content = encoded(smooth(2, 2), "PNG")
    header = b"IHDR" + struct.pack(">II", side, side) + content[24:29]
    return content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:]


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [12_000, 60_000, 2**31 - 1])
@pytest.mark.parametrize("pillows_limit", [Image.MAX_IMAGE_PIXELS, None])
def test_an_absurd_size_is_refused(decode, monkeypatch, side, pillows_limit):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", pillows_limit)
    with pytest.raises(ValueError, match=r"'encoded'.*too large"):
        decode(claiming(side))


def test_a_cut_image_is_refused_whatever_the_program_told_pillow(decode, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    with pytest.raises(ValueError, match=r"truncated"):
        decode(encoded(smooth(64, 64))[:-300])
    assert ImageFile.LOAD_TRUNCATED_IMAGES


def test_other_threads_find_the_global_settings_as_the_program_left_them(monkeypatch):
    def settings():
        return ImageFile.LOAD_TRUNCATED_IMAGES, Image.MAX_IMAGE_PIXELS, id(warnings.filters)

    def noting(image):
        seen.append(settings())
        prepare(image)

    content, seen, prepare = encoded(smooth(8, 8)), [], ImageFile.ImageFile.load_prepare
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    monkeypatch.setattr(ImageFile.ImageFile, "load_prepare", noting)
    image_decoding.decode(content, "RGB")
    assert seen == [settings()]


def test_a_cut_image_is_refused_if_another_thread_turns_the_switch_on_meanwhile(monkeypatch):
    def switching(image):
        ImageFile.LOAD_TRUNCATED_IMAGES = True
        prepare(image)

    prepare = ImageFile.ImageFile.load_prepare
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", False)
    monkeypatch.setattr(ImageFile.ImageFile, "load_prepare", switching)
    with pytest.raises(ValueError, match="truncated"):
        image_decoding.decode(encoded(smooth(64, 64))[:-300], "RGB")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("format", image_decoding.FORMATS)
def test_pillows_switch_changes_no_result_on_a_cut_or_damaged_file(monkeypatch, format):
    def results(switch):
        monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", switch)
        for file in files:
            try:
                yield image_decoding.decode(file, "RGB").tobytes()
            except ValueError:
                yield None

    notes = PngImagePlugin.PngInfo()
    notes.add_text("title", "a picture")
    content = encoded(smooth(6, 6), format, pnginfo=notes)
    places = range(30, len(content), 3)
    files = [content[:n] for n in places]
    files += [content[:n] + bytes([content[n] ^ 1]) + content[n + 1 :] for n in places]
    strict = list(results(False))
    assert None in strict
    assert list(results(True)) == strict


@pytest.mark.parametrize(
    ("format", "mode", "options", "levels"),
    [
        ("JPEG", "CMYK", {"progressive": True}, 4),
        ("PNG", "RGBA", {}, 0),
        ("PNG", "P", {"transparency": 0}, 51),
        ("BMP", "RGB", {}, 0),
        ("GIF", "RGB", {}, 8),
        ("WEBP", "RGB", {"lossless": True}, 0),
    ],
)
def test_an_ordinary_file_decodes(decode, format, mode, options, levels):
    pixels = smooth(20, 30)
    got = decode(encoded(pixels, format, mode, **options) + b"bytes after the end")
    assert got.shape == pixels.shape
    assert np.abs(got.astype(int) - pixels).max() <= levels


def test_sixteen_bit_gray_is_shortened_not_clipped(decode):
    file = io.BytesIO()
    Image.fromarray(np.array([[0, 0x1234, 0xFFFF]], np.uint16)).save(file, "PNG")
    assert decode(file.getvalue(), "GRAY").ravel().tolist() == [0, 0x12, 0xFF]


def test_a_format_whose_decoder_starts_a_program_is_not_opened(decode):
    with pytest.raises(ValueError, match="is not an image in JPEG"):
        decode(encoded(smooth(4, 4), "EPS"))


def photo(rows, columns, dtype):
    return np.random.RandomState(0).randint(0, 256, (rows, columns, 3)).astype(dtype)


@pytest.mark.parametrize("how", ["bilinear", "bicubic", "nn", "area"])
@pytest.mark.parametrize("size", [(1, 1), (56, 42), (300, 200), (401, 302)])
@pytest.mark.parametrize(
    ("dtype", "output"),
    [("uint8", flow.uint8), ("uint8", flow.float32), ("float32", flow.float32)],
)
def test_resizing_takes_at_most_six_times_the_photos_bytes(how, size, dtype, output):
    image = photo(300, 400, dtype)
    buffer = flow.tensor_to_tensor_buffer(flow.tensor(image[None]), 3)
    resize = flow.nn.image.Resize(size, dtype=output, interpolation_type=how)
    tracemalloc.start()
    try:
        resize(buffer)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak <= 6 * image.nbytes


@pytest.mark.parametrize("how", ["bilinear", "bicubic", "nn", "area"])
@pytest.mark.parametrize("size", [(12, 16), (17, 150), (19, 23), (130, 9), (200, 210)])
def test_resizing_in_steps_gives_the_very_same_values(monkeypatch, how, size):
    image = photo(120, 160, "float32")
    image[5, 7], image[60, 100] = np.nan, np.inf
    in_steps = image_resize.unrounded(image, *size, how)
    monkeypatch.setattr(image_resize, "SMALLEST_STEP", 2**30)
    np.testing.assert_array_equal(in_steps, image_resize.unrounded(image, *size, how))
