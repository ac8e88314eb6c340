"""The search for the fastest variant that meets a target. `mend` is that search on one engine.

The jobs load their engines in their own process: use `run_in_child`. The modules `request`,
`delivery` and `wording` are light enough for the window.
"""
