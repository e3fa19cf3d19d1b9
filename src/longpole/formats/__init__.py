"""One module or package per file format. Each only parses or only prints."""
