"""``flow.env``: this process's place among those that ``mpiexec`` started."""

from spec_ref.core import ranks
from spec_ref.core.placement import Placement

__all__ = ["all_device_placement", "get_rank", "get_world_size"]


def get_rank() -> int:
    return ranks.world().rank


def get_world_size() -> int:
    return ranks.world().size


def all_device_placement(device_type: str) -> Placement:
    """The same as ``flow.placement.all``."""
    return Placement.all(device_type)
