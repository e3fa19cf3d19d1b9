"""Turning traces into files and tables. These join the formats to the analyses."""
