"""Reading and editing a graph that is already quantized, by whichever tool."""
