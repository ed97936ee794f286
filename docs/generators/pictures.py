"""The specification's pictures, drawn from the reference's own results."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

import spec_ref as flow
from spec_ref.kernels import resample
from spec_ref.kernels.crop_mirror_normalize import window_offset

INPUT, OUTPUT = "#1c2128", "#3572b0"


def _modes() -> Figure:
    figure = Figure((8, 2.2), layout="constrained")
    row, outputs = np.array([1, 4, 4, 0, 2, 1], np.float32), 48
    modes = ("nearest", "bilinear", "bicubic", "area")
    for axes, mode in zip(figure.subplots(1, 4, sharey=True), modes, strict=True):
        # Area differs from nearest only where an output covers several inputs.
        size = 4 if mode == "area" else outputs
        y = flow.nn.Upsample((1, size), mode=mode)(flow.tensor(row.reshape(1, 1, 1, -1)))
        places = resample.positions(resample.Axis("linear", len(row), size))
        axes.plot(
            places, y.numpy().ravel(), ".", color=OUTPUT, ms=12 if size < 8 else 4, label="outputs"
        )
        axes.plot(row, "o", color=INPUT, fillstyle="none", label="inputs")
        axes.set(title=f"{mode}, 6 to {size}", xticks=range(len(row)))
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", frameon=False)
    return figure


def _corners() -> Figure:
    figure = Figure((8, 2), layout="constrained")
    for axes, aligned in zip(figure.subplots(2, sharex=True), (False, True), strict=True):
        for index in range(4):
            axes.add_patch(
                Rectangle((index - 0.5, -1), 1, 2, color="0.93" if index % 2 else "0.85")
            )
        places = resample.positions(resample.Axis("linear", 4, 8, None, aligned))
        axes.plot(range(4), [0.4] * 4, "o", color=INPUT, fillstyle="none", label="inputs")
        axes.plot(places, [-0.4] * 8, "o", color=OUTPUT, label="outputs")
        axes.set(title=f"align_corners={aligned}", xlim=(-0.5, 3.5), ylim=(-1, 1))
        axes.set(xticks=range(4), yticks=[])
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", frameon=False)
    return figure


def _window() -> Figure:
    figure = Figure((8, 2.6), layout="constrained")
    rows, columns = np.mgrid[:12, :18]
    image = np.stack([columns * 14, rows * 20, 230 * (rows + 6 < columns)], -1).astype(np.uint8)
    crop = flow.nn.CropMirrorNormalize("RGB", "NHWC", 6, 8, crop_pos_y=0.25, crop_pos_x=0.75)
    windows = crop(flow.tensor(np.stack([image] * 2)), flow.tensor([0, 1], flow.int8)).numpy()
    top, left = window_offset(12 - 6, 0.25), window_offset(18 - 8, 0.75)
    whole, *parts = figure.subplots(1, 3, width_ratios=[18, 8, 8])
    whole.imshow(image)
    whole.add_patch(Rectangle((left - 0.5, top - 0.5), 8, 6, fill=False, color="white", lw=2))
    whole.set(title="6 by 8, at crop_pos_y=0.25, crop_pos_x=0.75", xticks=[0, left, 17])
    whole.set(yticks=[0, top, 11])
    for flag, (axes, window) in enumerate(zip(parts, windows, strict=True)):
        axes.imshow(window.astype(np.uint8))
        axes.set(title=f"mirror {flag}", xticks=[], yticks=[])
    return figure


def draw_all(folder: Path) -> None:
    for name, draw in {
        "resampling-modes": _modes,
        "align-corners": _corners,
        "crop-window": _window,
    }.items():
        draw().savefig(folder / f"{name}.svg")
