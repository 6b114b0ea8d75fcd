"""The labeller's accuracy, with no page: `python painting.py`.

On each site's first scan, five dabs of each class are painted one by one. The best slider is found class by class.
"""

import json
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
from common import SHARED, heading, row

import fewpoint
from fewpoint import demo
from fewpoint._utils import parallel
from fewpoint.pipeline.painting import edits

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from painted import labelling, paint, shown

DABS = 5
BIASES = -0.3, -0.15, 0.15, 0.3


def measure(site, scan):
    spec = json.loads((site / "site.json").read_text())
    cloud = fewpoint.read(site / spec["scans"][0])
    truth = np.zeros(len(cloud), int)
    for code, members in enumerate(spec["classes"].values(), 23):
        truth[np.isin(cloud.labels, members)] = code
    fewpoint.write(scan, cloud.with_labels(np.zeros(len(cloud), int)))
    codes, scored = np.unique(truth[truth > 0]).tolist(), truth > 0

    def miou(labels):
        pairs = [(labels[scored] == code, truth[scored] == code) for code in codes]
        return 100 * np.mean([(given & true).sum() / (given | true).sum() for given, true in pairs])

    rng, labels, model = np.random.default_rng(0), np.full(len(cloud), -1), fewpoint.Segmenter(warm_start=True)
    with labelling(scan) as project:
        for code in codes * DABS:
            points = np.sort(demo.dab(cloud.xyz, truth, rng.choice(np.flatnonzero(truth == code))))
            paint(project, code, points)
            labels[points] = code
            if len(set(labels[labels > 0])) > 1:
                model.fit(cloud, labels)
        figures = [miou(model.predict(cloud, labels)), best := miou(shown(project)[0])]
        agreement = 100 * np.mean(shown(project, 2)[0] == shown(project, 2, exact=True)[0])
        for code in codes:
            for bias in BIASES:
                project.add(edits.Change(f"{code} {bias}", code, bias=bias))
                if (score := miou(shown(project)[0])) < best:
                    project.add(edits.Undo(f"undo {code} {bias}"))
                best = max(best, score)
    return [*figures, best, agreement]


def main():
    warnings.simplefilter("ignore")
    heading("site", "Segmenter, warm", "the labeller", "with the best sliders", "drafts that agree, %")
    figures = []
    for site in sorted(path.parent for path in SHARED.glob("sites/*/site.json")):
        with tempfile.TemporaryDirectory() as work, parallel.threads():
            figures.append(measure(site, Path(work, "scan.laz")))
        row(site.name, *(f"{each:.1f}" for each in figures[-1]))
    row("mean", *(f"{each:.1f}" for each in np.mean(figures, axis=0)))


if __name__ == "__main__":
    main()
