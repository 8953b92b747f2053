"""Edits as values: their parts, origins and files. Importing this never imports torch."""
