"""For a method whose queries run in the encoder's lower precision: the plain head's do so too."""

import numpy as np

from reaas.certification.method import Method, Options
from reaas.certification.purchases import Purchases
from reaas.data import Dataset


class ViewingMethod(Method[Options]):
    plain_work = "views"

    def plain_features(self, purchases: Purchases, inputs: Dataset) -> np.ndarray:
        """A view with nothing hidden. In bfloat16 it takes a third of the time of features."""
        self._whole = whole = purchases.buy("Whole images", "views", inputs, views=[[]])
        whole.require_an_answer()
        unread = np.full((1, self.encoder.dimension), np.nan, np.float32)
        return np.vstack([unread if rows is None else rows for rows in whole.views or ()])

    def sides_of_unwanted(self, position: int) -> dict[str, int]:
        """Only the latest `plain_features` has seen such an image."""
        return {name: self._whole.values[position][name] for name in ("width", "height")}
