"""The bound engine that heads and encoders share: a graph of layers, its norms, and CROWN."""

from reaas.bounds.activations import Clip, LeakyReLU, MaxMin, MaxPool, ReLU
from reaas.bounds.crown import margin_radii
from reaas.bounds.graph import Graph, Node
from reaas.bounds.layer import Add, AffineLayer, Layer, Shape
from reaas.bounds.norms import spectral_norm
from reaas.bounds.rearranging import Concat, Flatten, Reshape, Shift, Take, Transpose
from reaas.bounds.weighted import Conv, Linear, Mix, Resample, Scale

__all__ = [
    "Add",
    "AffineLayer",
    "Clip",
    "Concat",
    "Conv",
    "Flatten",
    "Graph",
    "Layer",
    "LeakyReLU",
    "Linear",
    "MaxMin",
    "MaxPool",
    "Mix",
    "Node",
    "ReLU",
    "Resample",
    "Reshape",
    "Scale",
    "Shape",
    "Shift",
    "Take",
    "Transpose",
    "margin_radii",
    "spectral_norm",
]
