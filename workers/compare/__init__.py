"""Sweeps engines over footage, saves what it finds, and reports it."""
