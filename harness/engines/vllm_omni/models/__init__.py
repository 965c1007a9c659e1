"""All that is particular to one model, in one file each."""
