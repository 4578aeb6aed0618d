"""bevserve's BEV pooling as a PyTorch operator, so that training and serving share one geometry."""

from bevserve_torch.pool import BevPool, Calibration
from bevserve_torch.swap import swap_in

__all__ = ["BevPool", "Calibration", "swap_in"]
