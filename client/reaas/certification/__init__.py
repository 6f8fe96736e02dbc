"""The main job: features, a head, feature radii, input radii and a report."""
