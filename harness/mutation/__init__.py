"""Measuring the gate: planting faults in a target's own code, and counting those that are caught."""
