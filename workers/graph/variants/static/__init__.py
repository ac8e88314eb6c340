"""Static int8 with methods: `placement` says what is rounded, and `grids` and `weights` say how.

All of it works from `statistics` of the fp32 graph, so a rebuild runs no model.
"""
