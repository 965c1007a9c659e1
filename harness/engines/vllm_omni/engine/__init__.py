"""vllm-omni itself, whole, in a process that seamproof steps."""
