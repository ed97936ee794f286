"""``flow.nn``: Module and the layers. Arguments are checked here, once, for every device."""

from spec_ref.nn import activation, functional, image
from spec_ref.nn.activation import *  # noqa: F403
from spec_ref.nn.batch_norm import BatchNorm2d
from spec_ref.nn.coin_flip import CoinFlip
from spec_ref.nn.convolution import Conv2d
from spec_ref.nn.crop_mirror_normalize import CropMirrorNormalize
from spec_ref.nn.image_decoders import OFRecordImageDecoder, OFRecordImageDecoderRandomCrop
from spec_ref.nn.instance_norm import InstanceNorm1d, InstanceNorm2d, InstanceNorm3d
from spec_ref.nn.linear import Linear
from spec_ref.nn.loss import CrossEntropyLoss
from spec_ref.nn.module import Module
from spec_ref.nn.observer import MinMaxObserver, MovingAverageMinMaxObserver
from spec_ref.nn.parameter import Parameter
from spec_ref.nn.quantization import FakeQuantization, Quantization
from spec_ref.nn.record_decoders import OFRecordBytesDecoder, OFRecordRawDecoder
from spec_ref.nn.record_reader import OFRecordReader
from spec_ref.nn.resample import Upsample, UpsamplingBilinear2d, UpsamplingNearest2d
from spec_ref.nn.sequential import Sequential

# OneFlow's own models use these spellings.
OfrecordReader = OFRecordReader
OfrecordRawDecoder = OFRecordRawDecoder

__all__ = [
    "BatchNorm2d",
    "CoinFlip",
    "Conv2d",
    "CropMirrorNormalize",
    "CrossEntropyLoss",
    "FakeQuantization",
    "InstanceNorm1d",
    "InstanceNorm2d",
    "InstanceNorm3d",
    "Linear",
    "MinMaxObserver",
    "Module",
    "MovingAverageMinMaxObserver",
    "OFRecordBytesDecoder",
    "OFRecordImageDecoder",
    "OFRecordImageDecoderRandomCrop",
    "OFRecordRawDecoder",
    "OFRecordReader",
    "OfrecordRawDecoder",
    "OfrecordReader",
    "Parameter",
    "Quantization",
    "Sequential",
    "Upsample",
    "UpsamplingBilinear2d",
    "UpsamplingNearest2d",
    "functional",
    "image",
]


__all__ += activation.__all__
