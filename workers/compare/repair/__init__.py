"""Repairs a file that another tool quantized."""
