"""What the declarations of activations, convolutions, batch norms and losses cannot say."""

from __future__ import annotations

from conformance.model.clause import Chapter

convolution = Chapter("conv2d", ["Conv2d"], vectors=False)
