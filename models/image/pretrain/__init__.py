"""Pre-training. A recipe is its settings, an `ImageTrainer`, and a line in `IMAGE_RECIPES`."""
