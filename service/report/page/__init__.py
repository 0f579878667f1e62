"""The web page, and reports as one HTML file."""
