"""The most that an input may ask of us. Each is far above real use, and docs/formats.md lists them."""
