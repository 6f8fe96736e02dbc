"""What the service offers: encoders, hosted classifiers, and the keys that sign their answers."""
