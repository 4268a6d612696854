"""Scores, cross-validation, measurements, reports and cohorts."""
