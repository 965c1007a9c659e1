"""CUDA graphs: real on a GPU, and emulated on a CPU."""
