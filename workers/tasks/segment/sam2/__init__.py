"""SAM 2.1: a mask from clicks or a box, and that object followed through video."""
