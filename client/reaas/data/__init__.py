"""One set of readers for the client, for pre-training and for the service's uploads."""

from reaas.data.columns import TableChoices
from reaas.data.dataset import Batch, Dataset, RawInput, ReaderLimits
from reaas.data.formats.csv_files import as_cell
from reaas.data.images import image_shape, to_pixels
from reaas.data.inputs import parse_input
from reaas.data.sources import ChosenPath, Source, open_dataset, read_upload

__all__ = [
    "Batch",
    "ChosenPath",
    "Dataset",
    "RawInput",
    "ReaderLimits",
    "Source",
    "TableChoices",
    "as_cell",
    "image_shape",
    "open_dataset",
    "parse_input",
    "read_upload",
    "to_pixels",
]
