"""Leads from verdicts to people and back: the review queue, problems, regression cases and exports."""
