"""Generators turn Motion into pixels."""
