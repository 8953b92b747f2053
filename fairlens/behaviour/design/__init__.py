"""The first step of a study: from tables of cases and people to the conversations to hold."""
