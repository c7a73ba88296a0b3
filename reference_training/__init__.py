"""The reference trainer: the paper's MOO method and its baselines, on one loop."""

lazy from multiceleba.loading.ranks import whole_batch
lazy from reference_training.data.split import Batch
lazy from reference_training.engine.method import Method, Stage, descend
lazy from reference_training.engine.schedule import unscheduled
lazy from reference_training.networks.classifier import load_model
lazy from reference_training.runs.curvature import curvature
lazy from reference_training.runs.features import load_features
lazy from reference_training.runs.predict import predict
lazy from reference_training.runs.train import train
lazy from reference_training.weighting.groupdro import GroupDROLoss
lazy from reference_training.weighting.logit_adjusted import LogitAdjustedLoss
lazy from reference_training.weighting.moo import MOOWeighting

__all__ = [
    "Batch",
    "GroupDROLoss",
    "LogitAdjustedLoss",
    "MOOWeighting",
    "Method",
    "Stage",
    "curvature",
    "descend",
    "load_features",
    "load_model",
    "predict",
    "train",
    "unscheduled",
    "whole_batch",
]
