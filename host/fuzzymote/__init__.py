"""Host tools for a fuzzymote sensor network. docs/python-api.md describes the names exported here."""

# Lazy, so that the command line starts without numpy.
lazy from fuzzymote.clustering.estimator import Subfcm
lazy from fuzzymote.errors import FuzzymoteError
lazy from fuzzymote.features.plan import Plan
lazy from fuzzymote.learn.classifier import PanfisClassifier
lazy from fuzzymote.learn.combining import merge_models
lazy from fuzzymote.learn.dataset import Dataset
lazy from fuzzymote.learn.evaluation import evaluate
lazy from fuzzymote.learn.model import Model
lazy from fuzzymote.learn.sentences import describe
lazy from fuzzymote.learn.training import train
lazy from fuzzymote.site.config import load_site
lazy from fuzzymote.site.store import Store
lazy from fuzzymote.tune.transformer import CpsoTransformer

__all__ = [
    "CpsoTransformer",
    "Dataset",
    "FuzzymoteError",
    "Model",
    "PanfisClassifier",
    "Plan",
    "Store",
    "Subfcm",
    "describe",
    "evaluate",
    "load_site",
    "merge_models",
    "train",
]
