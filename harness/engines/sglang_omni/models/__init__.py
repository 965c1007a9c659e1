"""One file for each streaming vocoder. It defines `MODEL`, and its name gives the check its id."""
