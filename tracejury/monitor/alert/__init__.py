"""Turns what a look finds into incidents, and delivers those to the webhooks."""
