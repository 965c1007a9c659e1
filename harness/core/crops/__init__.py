"""The exact methods for code that decodes windows and cuts audio out of them, for any engine."""
