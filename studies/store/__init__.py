"""The results folder on disk: its layout, checksums and locks."""
