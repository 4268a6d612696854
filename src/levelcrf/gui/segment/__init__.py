"""The Segment widget: watching, steering and comparing the contour."""
