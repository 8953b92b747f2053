"""Finding the neurons and heads that cause a gap. docs/tracing.md gives the method."""
