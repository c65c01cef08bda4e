"""Panels as SVG and PDF."""
