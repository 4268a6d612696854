"""What the four widgets share."""
