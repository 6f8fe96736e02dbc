"""By bounds: a head that bounds its own margin, and F2IPerturb."""
