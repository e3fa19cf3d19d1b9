"""The most that an input may ask of us. Each is far above real use, and docs/formats.md lists them."""

LONGEST_NAME = 1_000_000
"""Characters in an event's name, or in a line of a CSV file."""
DEEPEST_NESTING = 100
"""Lists and mappings inside each other, in JSON and YAML."""
LARGEST_JSON_VALUE = 100_000_000
"""Characters in one record, or in all that stands between two lists of records."""
LARGEST_SETTINGS = 5_000_000
"""Bytes in a file of counter definitions or of passes, with every YAML alias written out."""

LONGEST_EXPRESSION = 10_000
DEEPEST_EXPRESSION = 200
"""Operations inside each other, with the counters that it names written out."""
LONGEST_DERIVATION = 50
"""Derived counters that each need the next."""

ALWAYS_DECOMPRESSED = 256_000_000
MOST_EXPANSION = 500
"""Past so many bytes, a compressed file may grow only so many times. Traces grow 10 to 100 times."""
