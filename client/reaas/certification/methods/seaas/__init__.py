"""SEaaS, the paper's baseline: smoothing in pixel space, through the Feature-API alone."""
