"""Running checks: targets, loading, model adapters, weights, devices and the command line."""
