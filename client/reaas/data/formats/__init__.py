"""One reader for each form that data comes in. `reaas.data.sources` chooses among them."""
