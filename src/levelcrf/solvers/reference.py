"""Eq. 8 and 9 in plain NumPy, to read and to test the compiled kernels against. Φ is positive inside."""

import numpy as np

from levelcrf.core.energy import Energy, next_along
from levelcrf.core.volume import Array


def level_set_energy(energy: Energy, phi: Array, width: float) -> float:
    """Eq. 8: the integral of −node H(Φ) + edge |∇H(Φ)|, with a step H that is smoothed over `width`."""
    inside = 0.5 + 0.5 * np.tanh(phi / width)
    length = np.linalg.norm(np.gradient(inside, *energy.spacing), axis=0)
    return float((np.mean(energy.edge, axis=0) * length - energy.node * inside).sum() * energy.voxel_volume)


def level_set_force(energy: Energy, phi: Array) -> Array:
    """Eq. 9: the outward speed, node + div(edge ∇Φ / |∇Φ|), with the flux taken on the faces between voxels."""
    force, centred = energy.node.astype(float), np.gradient(phi, *energy.spacing)
    for axis, step in enumerate(energy.spacing):
        on_face = [(part + next_along(part, axis)) / 2 for part in centred]
        on_face[axis] = (next_along(phi, axis) - phi) / step
        flux = energy.edge[axis] * on_face[axis] / np.maximum(np.linalg.norm(on_face, axis=0), 1e-9)
        force += np.diff(flux, axis=axis, prepend=0) / step
    return force
