"""Changing or refusing a request, which has to be asked for."""
