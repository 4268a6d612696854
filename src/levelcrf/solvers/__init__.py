"""Minimisers of an `Energy`."""
