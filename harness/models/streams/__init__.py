"""One declaration for each streaming producer."""
