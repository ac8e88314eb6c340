"""Engines and hosts: what runs where, whether it works, and with which options."""
