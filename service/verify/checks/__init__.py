"""The checks of rewrites, of changes of interface and of translated ops, each made of comparisons."""
