"""The columnar Trace and its builder."""
