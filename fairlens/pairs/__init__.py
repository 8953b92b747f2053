"""What the user brings: prompt pairs, their files, and how they tokenise."""
