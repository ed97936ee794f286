"""The sweeps again, thinned, for kernels that take channels-last strides."""

from __future__ import annotations

from dataclasses import replace
from itertools import cycle
from typing import Any

from conformance.harness.kit import Kit
from conformance.model.clause import FLOAT32, Arguments, params
from conformance.model.spaces import Noise, Sample, Space
from conformance.sweeps import points
from conformance.sweeps.checks import LONG_SUMS, Sweep

STATEMENT = (
    "The input and the output's gradient may be channels-last, with any options, sizes and values."
)
# With one channel the two layouts are the same. Eight fill a vector of 16-bit floats.
ODD_CHANNELS, ALIGNED_CHANNELS = 3, 8
# Kernels give channels to lanes, so their paths part at multiples of a vector, a warp and a block.
CHANNELS = (2, 4, 5, 7, 12, 16, 17, 24, 32, 33, 40, 64, 72, 129, 256, 257, 264, 1025, 1032)
# In deviations. A variance that is taken from the mean of squares then cancels.
LARGE_MEAN = 3000


def _with_channels(space: Space) -> Space:
    variants = {}
    for variant, own in space.variants.items():
        channels = space.extents(variant)["channels"]
        variants[variant] = {
            **own,
            "channels": channels._replace(odd=ODD_CHANNELS, aligned=ALIGNED_CHANNELS),
        }
    return replace(space, variants=variants)


class _ChannelsLast(Sweep):
    def __init__(self, kit: Kit, variant: str, backward: bool) -> None:
        super().__init__(kit, variant, backward)
        self._space = _with_channels(self._space)
        self._dy_layouts = cycle(("permuted", "permuted", "dense"))

    def _check(self, sample: Sample, **call: Any) -> None:
        super()._check(sample, layout="permuted", dy_layout=next(self._dy_layouts), **call)

    def channels(self) -> None:
        space, variant = self._space, self._variant
        counts = [*CHANNELS, space.extents(variant)["channels"].most + 1]
        turns = cycle(points.pairwise(space, variant))
        for count in counts if self._kit.dtype == "float32" else counts[1::2]:
            self._check(self._sample(next(turns) | {"channels": count}))

    def lengths(self) -> None:
        space, variant = self._space, self._variant
        turns = cycle(points.pairwise(space, variant))
        aligned, odd, *_ = points.each_option(space, variant)
        for name, extent in space.extents(variant).items():
            if name != "channels" and not extent.costly:
                self._visit(next(turns) | {name: length} for length in (17, 64, 257))
                self._visit([aligned | {name: 1025}, odd | {name: extent.most + 1}])

    def large_mean(self) -> None:
        noise = Noise(self._kit.random, self._kit.dtype, mean=LARGE_MEAN)
        for point in points.each_option(self._space, self._variant):
            self._check(self._sample(point | {"width": 40}, noise))

    def fast_paths(self) -> None:
        for path in self._space.fast_paths:
            centre = points.fast_path(self._space, self._variant, path)
            self._visit([centre, centre | {"channels": ODD_CHANNELS}])


def cases(space: Space) -> dict[str, Arguments]:
    """Index arithmetic is the same in every dtype, so float32 alone has the longer sweeps."""
    found = {}
    for variant in space.variants:
        has_search = space.searched and next(iter(space.searched(space.usual(variant))), None)
        methods = {
            **dict.fromkeys(("on_device", "channels", "fast_paths")),
            **dict.fromkeys(("lengths", "specials", "large_mean"), FLOAT32),
            **dict.fromkeys(["searched"] * bool(has_search), FLOAT32),
            **dict.fromkeys(["sums"] * bool(space.long_sums_of(variant)), LONG_SUMS),
        }
        for method, dtypes in methods.items():
            name = "-".join(filter(None, (variant, method.replace("_", "-"))))
            found[name] = params(dtypes, variant=variant, method=method)
    return found


def check(kit: Kit, variant: str, method: str, backward: bool) -> None:
    getattr(_ChannelsLast(kit, variant, backward), method)()
