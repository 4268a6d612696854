"""Image filters in millimetres."""
