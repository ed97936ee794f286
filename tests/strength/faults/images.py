import io

import numpy as np
from PIL import Image

import spec_ref as flow
from spec_ref import nn
from spec_ref.core.creation import buffer_of
from tests.strength.faults import caught_by


def each_image(buffer, change):
    return buffer_of([np.array(change(image)) for image in buffer.numpy()], buffer.device)


@caught_by("image-decoder.bgr")
class AlwaysRgb(nn.OFRecordImageDecoder):
    """The image decoder gives RGB where BGR is asked for."""

    def forward(self, input):
        images = super().forward(input)
        return each_image(images, lambda i: i[..., ::-1]) if self.color_space == "BGR" else images


@caught_by("image-decoder.gray")
class GrayIsTheMean(nn.OFRecordImageDecoder):
    """Gray is the plain mean of the three colours."""

    def forward(self, input):
        if self.color_space != "GRAY":
            return super().forward(input)
        colour = nn.OFRecordImageDecoder(self.blob_name)(input)
        return each_image(colour, lambda i: i.mean(-1, keepdims=True).astype(np.uint8))


@caught_by("image-decoder.truncated")
class CutImageIsBlack(nn.OFRecordImageDecoder):
    """An image that is cut short comes back black."""

    def forward(self, input):
        try:
            return super().forward(input)
        except ValueError:
            return each_image(
                nn.OFRecordBytesDecoder(self.blob_name)(input),
                lambda content: Image.new("RGB", Image.open(io.BytesIO(content)).size),
            )


@caught_by("random-crop.every-place")
class WindowInTheCorner(nn.OFRecordImageDecoderRandomCrop):
    """The random window always starts at the top left."""

    def forward(self, input):
        wholes = iter(nn.OFRecordImageDecoder(self.blob_name, self.color_space)(input).numpy())
        return each_image(super().forward(input), lambda w: next(wholes)[: len(w), : w.shape[1]])


@caught_by("random-crop.limits")
class RatioInverted(nn.OFRecordImageDecoderRandomCrop):
    """The aspect ratio is taken as height over width."""

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.random_aspect_ratio = sorted(1 / bound for bound in self.random_aspect_ratio)


@caught_by("random-crop.seed")
class SameWindowsEachCall(nn.OFRecordImageDecoderRandomCrop):
    """The random crop is seeded anew at each call."""

    def forward(self, input):
        self._random = None
        return super().forward(input)


@caught_by("coin-flip.probability")
class ProbabilityOfZero(nn.CoinFlip):
    """CoinFlip takes the probability as that of a 0."""

    def forward(self):
        return 1 - super().forward()


@caught_by("coin-flip.seed")
class MinusOneIsNoSeed(nn.CoinFlip):
    """CoinFlip takes a seed of -1 as none, as the reader does."""

    def forward(self):
        self.has_seed = self.seed != -1
        return super().forward()


@caught_by("resize.auto")
class AutoIsBilinear(nn.image.Resize):
    """Resize shrinks bilinearly under "auto"."""

    def forward(self, input):
        self.interpolation_type = self.interpolation_type.replace("auto", "bilinear")
        return super().forward(input)


@caught_by("resize.fixed-size")
class HeightFirst(nn.image.Resize):
    """Resize takes its size as (height, width)."""

    def __init__(self, target_size=None, **options):
        super().__init__(target_size[::-1], **options)


@caught_by("resize.aspect-ratio")
class OtherSideRoundedDown(nn.image.Resize):
    """With keep_aspect_ratio, the longer side is rounded down."""

    def _new_size(self, image, which):
        sides, old = super()._new_size(image, which), image.shape[:2]
        longer = min(sides) * max(old) // min(old)
        return tuple(longer if side == max(sides) else side for side in sides)


@caught_by("companion.spelling")
class OldDecoderAlwaysFloat(nn.OfrecordRawDecoder):
    """OfrecordRawDecoder is another class than OFRecordRawDecoder, and gives float32."""

    stands_for = "OfrecordRawDecoder"

    def forward(self, input):
        return super().forward(input).to(flow.float32) + 0.5


@caught_by("companion.spelling")
class OldReaderSkipsABatch(nn.OfrecordReader):
    """OfrecordReader is another class than OFRecordReader, and skips every other batch."""

    stands_for = "OfrecordReader"

    def forward(self):
        super().forward()
        return super().forward()
