"""Sources: the plan nodes that pipelines start from."""
