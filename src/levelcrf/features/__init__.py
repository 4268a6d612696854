"""From a case to what a model looks at: outline, normalisation and features."""
