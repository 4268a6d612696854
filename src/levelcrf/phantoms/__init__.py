"""Synthetic labelled scans for samples, tests and pictures. The same seed gives the same scan."""

from levelcrf.phantoms.brain import brain_tumour
from levelcrf.phantoms.trunk import abdomen, vertebra

__all__ = ["abdomen", "brain_tumour", "vertebra"]
