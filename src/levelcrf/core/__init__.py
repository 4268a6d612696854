"""Geometry, cases, energies and scores: what every other package is built on."""
