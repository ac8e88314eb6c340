"""What the tasks' labels share: COCO files, and how a frame finds its own labels."""
