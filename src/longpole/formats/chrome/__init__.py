"""Chrome trace-event JSON, and the dialect of it that PyTorch's profiler (Kineto) writes."""
