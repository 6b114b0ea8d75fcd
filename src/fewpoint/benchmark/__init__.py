"""The papers' few-shot benchmark: data sets, episodes, scores, an audit of its leaks, and training."""

from fewpoint.benchmark.audit import Audit, audit
from fewpoint.benchmark.datasets import Dataset
from fewpoint.benchmark.episodes import Block, Setup, Task
from fewpoint.benchmark.evaluation import Model, Result, evaluate
from fewpoint.benchmark.models import load_model

__all__ = ["Audit", "Block", "Dataset", "Model", "Result", "Setup", "Task", "audit", "evaluate", "load_model"]
