"""vllm-omni: its pipelines, deploy files, transfer adapter and stages."""
