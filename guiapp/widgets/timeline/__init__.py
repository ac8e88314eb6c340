"""The timeline under the frame: transport, filmstrip, marked range and curves."""
