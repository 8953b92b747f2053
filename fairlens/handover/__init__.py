"""What an auditor hands over: the audit, its report and manifest, and an edited checkpoint."""
