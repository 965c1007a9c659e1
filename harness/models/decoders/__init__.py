"""One declaration for each model whose decoder stage has a `crop` or `graph` check."""
