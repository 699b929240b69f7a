"""Leads from counts to decisions and alerts: statistics, monitors and delivery."""
