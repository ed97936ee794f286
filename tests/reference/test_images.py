import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageFile

import spec_ref as flow
from conformance.pictures import encoded, smooth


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
