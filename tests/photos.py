"""A folder of images with edges and grain, in the kinds and names that people's folders have."""

import numpy as np
from PIL import Image

# Rows, columns, file name, Pillow's mode and its options.
PHOTOS = [
    (375, 500, "cats/a.jpg", "RGB", {}),
    (500, 333, "cats/B.JPEG", "RGB", {"quality": 95, "subsampling": 0}),
    (120, 91, "cats/small one.jpeg", "RGB", {}),
    (256, 256, "cats/2024/square.jpg", "RGB", {"progressive": True}),
    (512, 768, "dogs/twice.jpg", "RGB", {"quality": 60}),
    (901, 1203, "dogs/größer.jpg", "RGB", {"subsampling": 1}),
    (300, 411, "dogs/gray.jpg", "L", {}),
    (280, 257, "dogs/really-a-png.JPEG", "RGB", {"format": "PNG"}),
]


def write_photos(folder):
    random = np.random.RandomState(0)
    for rows, columns, name, mode, options in PHOTOS:
        patches = Image.fromarray(random.randint(0, 256, (6, 7, 3), np.uint8))
        smooth, hard = (
            np.asarray(patches.resize((columns, rows), how), float)
            for how in (Image.Resampling.BICUBIC, Image.Resampling.NEAREST)
        )
        pixels = (smooth + hard) / 2 + random.normal(0, 12, smooth.shape)
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        image = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
        image.convert(mode).save(folder / name, **options)
    for litter in ("cats/._a.jpg", ".thumbnails/a.png", "dogs/Thumbs.db", "README.txt"):
        (folder / litter).parent.mkdir(exist_ok=True)
        (folder / litter).write_bytes(b"no image")
    return folder
