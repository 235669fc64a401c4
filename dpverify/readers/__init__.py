"""Read losses, inputs and samples from files as users save them."""

from dpverify.readers.inputs import read_input
from dpverify.readers.losses import LossTable, read_losses
from dpverify.readers.samples import read_sample_pair, read_samples

__all__ = ["LossTable", "read_input", "read_losses", "read_sample_pair", "read_samples"]
