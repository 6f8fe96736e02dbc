"""Certificates by noise: the sequential test, its rounds of draws, and the head that votes."""
