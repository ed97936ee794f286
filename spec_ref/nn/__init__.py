"""``flow.nn``: Module and the layers. Arguments are checked here, once, for every device."""

from spec_ref.nn import (
    activation,
    batch_norm,
    containers,
    convolution,
    distance,
    dropout,
    embedding,
    fold,
    functional,
    image,
    init,
    layer_norm,
    linear,
    loss,
    modules,
    padding,
    parallel,
    pooling,
    qat_convolution,
    recurrent,
    recurrent_cells,
    shapes,
    utils,
)
from spec_ref.nn.activation import *  # noqa: F403
from spec_ref.nn.batch_norm import *  # noqa: F403
from spec_ref.nn.coco_reader import COCOReader
from spec_ref.nn.coin_flip import CoinFlip
from spec_ref.nn.containers import *  # noqa: F403
from spec_ref.nn.convolution import *  # noqa: F403
from spec_ref.nn.crop_mirror_normalize import CropMirrorNormalize
from spec_ref.nn.distance import *  # noqa: F403
from spec_ref.nn.dropout import *  # noqa: F403
from spec_ref.nn.embedding import *  # noqa: F403
from spec_ref.nn.fold import *  # noqa: F403
from spec_ref.nn.image_decoders import OFRecordImageDecoder, OFRecordImageDecoderRandomCrop
from spec_ref.nn.instance_norm import InstanceNorm1d, InstanceNorm2d, InstanceNorm3d
from spec_ref.nn.layer_norm import *  # noqa: F403
from spec_ref.nn.linear import *  # noqa: F403
from spec_ref.nn.loss import *  # noqa: F403
from spec_ref.nn.module import Module
from spec_ref.nn.observer import MinMaxObserver, MovingAverageMinMaxObserver
from spec_ref.nn.padding import *  # noqa: F403
from spec_ref.nn.parameter import Parameter
from spec_ref.nn.pooling import *  # noqa: F403
from spec_ref.nn.qat_convolution import *  # noqa: F403
from spec_ref.nn.quantization import FakeQuantization, Quantization
from spec_ref.nn.record_decoders import OFRecordBytesDecoder, OFRecordRawDecoder
from spec_ref.nn.record_reader import OFRecordReader
from spec_ref.nn.recurrent import *  # noqa: F403
from spec_ref.nn.recurrent_cells import *  # noqa: F403
from spec_ref.nn.resample import Upsample, UpsamplingBilinear2d, UpsamplingNearest2d
from spec_ref.nn.sequential import Sequential
from spec_ref.nn.shapes import *  # noqa: F403

# OneFlow's own models use these spellings.
OfrecordReader = OFRecordReader
OfrecordRawDecoder = OFRecordRawDecoder

__all__ = [
    "COCOReader",
    "CoinFlip",
    "CropMirrorNormalize",
    "FakeQuantization",
    "InstanceNorm1d",
    "InstanceNorm2d",
    "InstanceNorm3d",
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
    "init",
    "modules",
    "parallel",
    "utils",
]
__all__ += activation.__all__
__all__ += batch_norm.__all__
__all__ += containers.__all__
__all__ += convolution.__all__
__all__ += distance.__all__
__all__ += dropout.__all__
__all__ += embedding.__all__
__all__ += fold.__all__
__all__ += layer_norm.__all__
__all__ += linear.__all__
__all__ += loss.__all__
__all__ += padding.__all__
__all__ += pooling.__all__
__all__ += qat_convolution.__all__
__all__ += recurrent.__all__
__all__ += recurrent_cells.__all__
__all__ += shapes.__all__
