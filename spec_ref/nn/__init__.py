"""``flow.nn``: Module and the layers. Arguments are checked here, once, for every device."""

from spec_ref.nn import functional
from spec_ref.nn.crop_mirror_normalize import CropMirrorNormalize
from spec_ref.nn.instance_norm import InstanceNorm2d
from spec_ref.nn.linear import Linear
from spec_ref.nn.module import Module
from spec_ref.nn.observer import MovingAverageMinMaxObserver
from spec_ref.nn.parameter import Parameter
from spec_ref.nn.record_decoders import OFRecordBytesDecoder, OFRecordRawDecoder
from spec_ref.nn.record_reader import OFRecordReader
from spec_ref.nn.resample import Upsample
from spec_ref.nn.sequential import Sequential

__all__ = [
    "CropMirrorNormalize",
    "InstanceNorm2d",
    "Linear",
    "Module",
    "MovingAverageMinMaxObserver",
    "OFRecordBytesDecoder",
    "OFRecordRawDecoder",
    "OFRecordReader",
    "Parameter",
    "Sequential",
    "Upsample",
    "functional",
]
