"""The workspace: what a person has chosen, as an immutable value that their browser tab holds.

Browsers store it as JSON, so a field cannot be renamed without a migration in `record.py`.
"""
