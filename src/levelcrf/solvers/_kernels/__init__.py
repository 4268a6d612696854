"""The solvers' compiled loops. `solvers.reference` has the same maths in plain NumPy."""
