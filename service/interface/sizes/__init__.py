"""The option `shape`, where it changes sizes that the file has frozen."""
