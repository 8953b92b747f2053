"""From activations to scores, rankings and score files."""
