"""The steps of a request. Each takes a candidate and returns one: the same with more evidence, or a better one."""
