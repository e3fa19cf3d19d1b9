"""The HTML report, and the server that shows it at full detail."""
