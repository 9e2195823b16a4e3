"""Self-hosted GPU workers that schedule as vLLM does."""
