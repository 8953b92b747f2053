"""An audit: its stages, its report and manifest, and its replay."""
