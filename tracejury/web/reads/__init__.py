"""Holds what the API answers and the console shows. Both call these functions, and neither calls the other."""
