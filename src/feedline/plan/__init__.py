"""Turns a graph of pipes into nodes that order references and stages that compute values."""
