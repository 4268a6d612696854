"""Work on a whole cohort."""
