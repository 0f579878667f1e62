"""The graph representation that every format reads into and every rule works on."""
