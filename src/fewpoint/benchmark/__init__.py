"""The papers' few-shot benchmark: data sets, episodes, scores, and an audit of its leaks."""

from fewpoint.benchmark.audit import Audit, audit
from fewpoint.benchmark.datasets import Dataset
from fewpoint.benchmark.episodes import Setup, Task
from fewpoint.benchmark.evaluation import Model, Result, evaluate
from fewpoint.benchmark.models import load_model
from fewpoint.benchmark.sampling import Block

__all__ = ["Audit", "Block", "Dataset", "Model", "Result", "Setup", "Task", "audit", "evaluate", "load_model"]
