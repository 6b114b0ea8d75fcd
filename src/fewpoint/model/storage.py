"""A model as a file. `docs/formats.md` describes it."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fewpoint.errors import InputError, blaming
from fewpoint.io import archive
from fewpoint.methods.interface import State, StorableClassifier, prefixed, section
from fewpoint.methods.networks.config import TRAINED
from fewpoint.methods.registry import Recipe
from fewpoint.model import migration
from fewpoint.model.model import Model
from fewpoint.model.profile import Profile


def summary(model: Model) -> dict[str, Any]:
    """What a model is, as plain data."""
    recipe = model.recipe
    classes = [
        {"code": code, "name": model.class_names.get(code), "points": count}
        for code, count in zip(model.classes.tolist(), model.class_counts.tolist(), strict=True)
    ]
    return {
        "method": recipe.method,
        "classes": classes,
        "learned_from": list(model.method.extractor.attributes),
        "use": list(recipe.use),
        "ignore": list(recipe.ignore),
        "up": recipe.up,
        "noise": bool(recipe.noise),
        "unlabelled": model.unlabelled_codes,
        "units": model.units and list(model.units),
        "settings": dataclasses.asdict(model.method.config),
        "seed": int(recipe.seed),
    }


def dumps(model: Model) -> bytes:
    """The contents of a model's file."""
    _, extractor, classifier = model.method
    if model.recipe.classifier is not None or not isinstance(classifier, StorableClassifier):
        raise InputError("a model with a classifier of your own cannot be saved, since a model's file holds no code")
    arrays = extractor.state() | classifier.state() | {"labelled_strays": model.labelled_strays}
    arrays |= arrays_of_profiles(model.profiles)
    header = summary(model) | {"features": list(extractor.feature_names), "profiles": len(model.profiles)}
    return archive.dumps("model", header, arrays)


def load(path: Path, device: str = "cpu") -> Model:
    header, arrays = migration.upgraded(*archive.load(path, "model"))
    with blaming(path):
        recipe = _recipe(header, path, device)
        method = recipe.build()
        method.extractor.restore(arrays, tuple(header["learned_from"]))
        assert isinstance(method.classifier, StorableClassifier)
        method.classifier.restore(arrays, header["features"], method.extractor)
    classes = header["classes"]
    return Model(
        recipe,
        method,
        classes=np.array([each["code"] for each in classes]),
        class_counts=np.array([each["points"] for each in classes]),
        units=header["units"] and tuple(header["units"]),
        profiles=profiles_from(arrays, header["profiles"]),
        labelled_strays=arrays["labelled_strays"],
        class_names={each["code"]: each["name"] for each in classes if each["name"]},
        unlabelled_codes=header["unlabelled"],
    )


def _recipe(header: archive.Header, path: Path, device: str) -> Recipe:
    is_trained = header["method"] in TRAINED  # then the network is inside the model, which is its own weights file
    return Recipe(
        method=header["method"],
        weights=path if is_trained else None,
        settings={} if is_trained else header["settings"],
        use=tuple(header["use"]),
        ignore=tuple(header["ignore"]),
        up=header["up"],
        noise=header["noise"],
        seed=header["seed"],
        device=device,
    )


def arrays_of_profiles(profiles: Sequence[Profile]) -> dict[str, np.ndarray]:
    arrays: dict[str, np.ndarray] = {}
    for number, profile in enumerate(profiles):
        arrays |= prefixed(f"profile{number}", {"spacing": profile.spacing, "strata": profile.strata})
        arrays |= prefixed(f"profile{number}.values", profile.values)
    return arrays


def profiles_from(arrays: State, count: int) -> list[Profile]:
    """The inverse of `arrays_of_profiles`."""
    parts = (section(arrays, f"profile{number}") for number in range(count))
    return [Profile(float(each["spacing"]), each["strata"], section(each, "values")) for each in parts]
