"""Runs a plan: inline, on threads or in processes."""
