"""The grid in the centre: search hits, photographs, bookmarks, and the panels' own tabs."""
