"""What a machine can measure, and the metrics that its counters give."""
