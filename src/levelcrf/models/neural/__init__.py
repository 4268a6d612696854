"""Node potentials from neural networks."""
