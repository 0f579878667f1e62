"""The runtimes that execute a model, behind one protocol, and the runner that every native call goes through."""
