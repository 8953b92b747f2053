"""A low-rank update, fitted so that one group can stand for another in what the model writes."""
