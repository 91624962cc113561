"""Simulate a posterior's draws, and score them against measurements."""
