"""Soma S Dhavala's essay "Towards a Testable Theory of Emergence" (2026), put on trial."""
