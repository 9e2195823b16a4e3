"""The shipped settings, and the catalogue of models, providers, GPUs and workloads."""
