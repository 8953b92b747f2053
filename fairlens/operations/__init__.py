"""Each thing that a user can ask of a model, once. Importing one needs no torch."""
