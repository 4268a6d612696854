"""Finding the cases of a data set."""
