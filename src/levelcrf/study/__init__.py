"""Cross-validation and sweeps, with their tables and plots."""
