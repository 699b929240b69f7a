"""Holds criteria and what answers them: rules, evidence slices and judges."""
