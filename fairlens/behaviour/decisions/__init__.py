"""Every person in every case, with a closed question. docs/behaviour.md gives the method."""
