"""Probes of a hierarchy's hidden tree."""
