"""`MODEL/stream`: a producer's payloads, traced frame by frame."""
