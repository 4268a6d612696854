"""The shape prior: learning it, aligning it, and its energy."""
