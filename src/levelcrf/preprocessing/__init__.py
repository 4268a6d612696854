"""From a case to the scan that a model sees: registration, masking, resampling and normalisation."""
