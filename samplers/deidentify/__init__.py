"""Finds and replaces personal data. Begin with `masker`."""
