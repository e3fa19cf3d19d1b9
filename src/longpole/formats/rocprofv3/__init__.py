"""The text files that rocprofv3 and rocpd write beside their databases: CSV sets, and JSON."""
