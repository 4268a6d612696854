"""From a few strokes to training labels: the live classifier, and the project folder that keeps the work."""
