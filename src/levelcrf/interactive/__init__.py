"""Steering, correcting and comparing results. None of it needs a window."""
