"""The parts that all four widgets are built from, so that they look and behave alike."""
