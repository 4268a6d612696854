"""Random changes that make a few training scans stand for many."""
