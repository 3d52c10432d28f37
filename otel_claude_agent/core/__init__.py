"""Staying harmless: settings, the guard and patching."""
