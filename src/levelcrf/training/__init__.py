"""From labelled cases to a model: fitting, and tuning on held-out patients."""
