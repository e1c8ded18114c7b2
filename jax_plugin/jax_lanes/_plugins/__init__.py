"""Turns the handlers of a Rust plugin into JAX functions."""
