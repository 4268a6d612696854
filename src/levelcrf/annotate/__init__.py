"""From a few strokes to training labels: the live learner, and the project folder that keeps the work."""
