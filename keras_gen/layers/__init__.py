"""Ordinary Keras layers: the parts of the models, for use in your own."""

from keras_gen.layers.convolution import CausalConv1D, WaveNetBlock
from keras_gen.layers.fourier import FourierFeatures
from keras_gen.layers.heads import (
    FlowHead,
    GaussianHead,
    Head,
    MixtureHead,
    NegativeBinomialHead,
    NegativeLogLikelihood,
    QuantizedHead,
    StudentTHead,
)
from keras_gen.layers.residual import ResidualMLP
from keras_gen.layers.summaries import SeriesSummary, SetSummary
from keras_gen.layers.velocity import ConvVelocity, MLPVelocity, ResidualVelocity

__all__ = [
    "CausalConv1D",
    "ConvVelocity",
    "FlowHead",
    "FourierFeatures",
    "GaussianHead",
    "Head",
    "MLPVelocity",
    "MixtureHead",
    "NegativeBinomialHead",
    "NegativeLogLikelihood",
    "QuantizedHead",
    "ResidualMLP",
    "ResidualVelocity",
    "SeriesSummary",
    "SetSummary",
    "StudentTHead",
    "WaveNetBlock",
]
