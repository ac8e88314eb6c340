"""The Match panel."""
