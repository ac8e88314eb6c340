"""The timeline under the frame: transport, filmstrip, marked range, curves and lanes."""
