"""What follows from a workspace: its requests, and the results stored under them."""
