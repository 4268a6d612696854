"""A clinician's review of a model's outlines: the worklist, what is kept of it, and its reports."""
