"""Changes to a model's inputs and outputs that a caller asks for, a file for each.

Each edits the model through an `Editor`, and returns a `Change`: what the app must now do otherwise, and the adapters
through which the check calls the old model and the new alike. `steps.py` has their order.
"""
