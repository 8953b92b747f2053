"""What a person has chosen, as a value that their browser tab holds."""
