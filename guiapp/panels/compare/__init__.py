"""The Compare panel: engines on one frame, sweeps, the layer trace, and optimizing."""
