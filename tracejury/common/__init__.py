"""Holds what every part of the application may use: its errors, its terminal, its HTTP client and the masker."""
