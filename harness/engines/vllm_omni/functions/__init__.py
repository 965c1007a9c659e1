"""The checks of one function over its whole domain: crop, tail, graph and offline. They need only the wheel."""
