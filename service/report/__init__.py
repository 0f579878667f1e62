"""Results in the API's terms, in words and in pictures."""
