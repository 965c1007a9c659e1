"""Driving a stream through a schedule, and the methods that judge it. Nothing here names an engine."""
