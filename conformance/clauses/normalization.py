"""What the declarations of the norms cannot say."""

from __future__ import annotations

import numpy as np

from conformance.harness.kit import Kit
from conformance.model.clause import Chapter

batch_norm = Chapter("batch-norm", ["BatchNorm2d"], vectors=False)


@batch_norm("empty-batch", "forward")
def normalising_nothing(kit: Kit) -> None:
    """A batch of no samples gives one of no samples, and leaves the running statistics alone."""
    module, x = kit.make(2), np.zeros((0, 2, 3, 3), np.float32)
    kit.expect(kit.run(module, kit.input(x)), x)
    kit.expect(module.running_mean, [0, 0])
    kit.expect(module.running_var, [1, 1])
