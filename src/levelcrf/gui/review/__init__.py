"""The Review widget: from a model and scans to checked outlines, numbers and reports."""
