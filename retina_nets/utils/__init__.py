"""Utilities that know nothing of retinas or networks."""
