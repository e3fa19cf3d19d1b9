"""Perfetto's protobuf traces, which are only written."""
