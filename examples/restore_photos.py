"""From a folder of photos to a quantised network that removes noise and doubles their size.

It packs the photos into part files, trains on crops of them, saves a checkpoint, and draws what the
network that it loads from there makes of one more batch.
"""

from __future__ import annotations

import argparse
import io
import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from rich.progress import track

import spec_ref as flow
from spec_ref import nn
from spec_ref.kernels.image_decoding import decode

SUFFIXES = {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".webp"}
STORED_SIDE, SIDE, BATCH, WIDTH = 256, 64, 8, 16
MEAN, STD, NOISE = 128.0, 64.0, 0.8


def find_photos(folder: Path, output: Path) -> list[Path]:
    if not folder.is_dir():
        raise ValueError(f"{folder} is not a folder")
    # File managers and archivers leave hidden files with an image's suffix, such as ._cat.jpg.
    photos = [
        path
        for path in sorted(folder.rglob("*"))
        if path.suffix.lower() in SUFFIXES
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
        and not path.is_dir()
        and path.resolve() != (output / "result.png").resolve()
    ]
    if not photos:
        raise ValueError(f"{folder} has no file that ends in {', '.join(sorted(SUFFIXES))}")
    return photos


def shrunk(photo: Path) -> bytes:
    """A small JPEG, since training decodes each record many times."""
    try:
        image = Image.fromarray(decode(photo.read_bytes(), "RGB"))
    except ValueError as problem:
        raise ValueError(f"{photo} {problem}") from None
    image.thumbnail((STORED_SIDE, STORED_SIDE))
    image.save(encoded := io.BytesIO(), "JPEG", quality=95)
    return encoded.getvalue()


def pack(photos: list[Path], folder: Path, parts: int) -> None:
    """No earlier part is replaced unless every photo could be read."""
    with ExitStack() as stack:
        paths = (folder / f"part-{number}" for number in range(parts))
        writers = [stack.enter_context(flow.OFRecordWriter(path)) for path in paths]
        for number, photo in enumerate(track(photos, "Packing")):
            writers[number % parts].write({"encoded": shrunk(photo)})


class Batches(nn.Module):
    """Random windows of the photos: small noisy copies, and the windows as they are."""

    def __init__(self, folder: Path, parts: int, device: str) -> None:
        super().__init__()
        self.device = device
        self.records = nn.OFRecordReader(
            str(folder), BATCH, parts, shuffle_after_epoch=True, random_seed=0
        )
        self.windows = nn.OFRecordImageDecoderRandomCrop("encoded", "RGB", random_seed=0)
        self.resize = nn.image.Resize(target_size=[SIDE + 8, SIDE + 8])
        self.coins = nn.CoinFlip(BATCH, random_seed=0)
        self.crop = nn.CropMirrorNormalize("RGB", crop_h=SIDE, crop_w=SIDE, mean=[MEAN], std=[STD])

    def forward(self) -> tuple[flow.Tensor, flow.Tensor]:
        pixels = self.resize(self.windows(self.records()))[0]
        clean = self.crop(pixels.to(self.device), self.coins().to(self.device))
        small = nn.functional.avg_pool2d(clean, 2)
        return small + NOISE * flow.randn(*small.shape).to(self.device), clean


class Restorer(nn.Module):
    """It learns what to add to a plain enlargement. Each convolution works in 8 bits."""

    def __init__(self) -> None:
        super().__init__()
        self.enlarge = nn.Upsample(scale_factor=2, mode="bilinear")
        self.correction = nn.Sequential(
            nn.QatConv2d(3, WIDTH, 3, padding=1),
            nn.InstanceNorm2d(WIDTH, affine=True),
            nn.ReLU(),
            nn.QatConv2d(WIDTH, WIDTH, 3, padding=1),
            nn.ReLU(),
            nn.Upsample(scale_factor=2, mode="bilinear"),
            nn.QatConv2d(WIDTH, 3, 3, padding=1),
        )

    def forward(self, x: flow.Tensor) -> flow.Tensor:
        return self.enlarge(x) + self.correction(x)


def train(network: Restorer, batches: Batches, steps: int) -> None:
    optimizer = flow.optim.Adam(network.parameters(), lr=0.005)
    losses = []
    for step in range(1, steps + 1):
        noisy, clean = batches()
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(network(noisy), clean)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
        if step in (1, steps) or step % 50 == 0:
            print(f"step {step}: loss {np.mean(losses[-10:]):.4f}")


def picture(rows: dict[str, flow.Tensor]) -> Image.Image:
    """A labelled row for each batch of images."""
    side, margin = 2 * SIDE, 20
    sheet = Image.new("RGB", (BATCH * side, len(rows) * (side + margin)), "white")
    for row, (label, images) in enumerate(rows.items()):
        pixels = np.hstack(list(images.numpy().transpose(0, 2, 3, 1))) * STD + MEAN
        strip = Image.fromarray(pixels.round().clip(0, 255).astype(np.uint8))
        top = row * (side + margin)
        sheet.paste(strip.resize((sheet.width, side), Image.Resampling.NEAREST), (0, top + margin))
        ImageDraw.Draw(sheet).text((4, top + 2), label, "black", font_size=14)
    return sheet


def run(photos: list[Path], output: Path, device: str, steps: int) -> None:
    flow.manual_seed(0)
    trained, loaded = Restorer().to(device), Restorer().to(device)
    pack(photos, output / "parts", parts := min(len(photos), 2))
    train(trained, batches := Batches(output / "parts", parts, device), steps)
    flow.save(trained.state_dict(), output / "checkpoint")

    loaded.load_state_dict(flow.load(output / "checkpoint"))
    noisy, clean = batches()
    with flow.no_grad():
        results = {"enlarged": loaded.enlarge(noisy), "restored": loaded.eval()(noisy)}
    rows = {}
    for name, images in results.items():
        print(label := f"{name}: error {nn.functional.mse_loss(images, clean).item():.4f}")
        rows[label] = images
    picture(rows | {"original": clean}).save(output / "result.png")
    print(f"the picture is {output / 'result.png'}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="the folder to read, with its subfolders")
    parser.add_argument("output", type=Path, help="the folder for parts, checkpoint and result.png")
    parser.add_argument("--device", default="numba", help="such as cpu or cuda (default: numba)")
    parser.add_argument("--steps", type=int, default=300, help="of training (default: 300)")
    parser.add_argument("--most", type=int, default=100, help="photos to use (default: 100)")
    options = parser.parse_args()
    if min(options.steps, options.most) < 1:
        parser.error("--steps and --most must be at least 1")
    try:
        photos = find_photos(options.photos, options.output)
        print(f"using {min(len(photos), options.most)} of {len(photos)} photos")
        run(photos[: options.most], options.output, options.device, options.steps)
    except (ValueError, OSError, RuntimeError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
