"""Images, data sets and the model file. File conventions are converted here and nowhere else."""
