"""The default method on the real sites: `python sites.py speed|forest|ablation|suggest|trust|plenty|refit`."""

import json
import sys
from itertools import product, repeat

import numpy as np
from common import SHARED, heading, load_shared, row, seconds
from scipy.optimize import least_squares
from scipy.special import expit

import fewpoint
from fewpoint import Segmenter, demo
from fewpoint.methods.pyramid.classifier.trust import read_signs

DRAWS = range(5)


def load_sites():
    score = load_shared("sites/score.py")
    for spec in sorted(SHARED.glob("sites/*/site.json")):
        site = score.Site(spec.parent)
        site.clouds = [fewpoint.read(spec.parent / name) for name in json.loads(spec.read_text())["scans"]]
        yield site


def ious(site, model, dabs):
    model.fit(site.clouds[: site.examples], dabs)
    return site.iou([model.predict(cloud) for cloud in site.clouds], dabs)


def speed(sites, rivals=("forest", "cgal")):
    """From points in memory to labels: features, one fit at 20 dabs, and one prediction.

    Each of the three runs once on the first site before any is timed. They then take turns, three times on each site,
    and the median counts.
    """
    peers = load_shared("sites/peers.py")
    heading("site", "points", *(f"{name}, points/s" for name in (*rivals, "fewpoint")), "times the faster rival")

    def report(name, points, times):
        rates = (f"{round(points / each, -3):,.0f}" for each in times)
        row(name, f"{points:,.0f}", *rates, f"{min(times[:-1]) / times[-1]:.1f}")

    def jobs_of(site):
        dabs = site.dabs(20, 0)

        def ours():
            model = Segmenter().fit(site.clouds[: site.examples], dabs)
            return [model.predict(cloud) for cloud in site.clouds]

        return [*(lambda name=name: getattr(peers, name)(site)(dabs) for name in rivals), ours]

    for job in jobs_of(sites[0]):
        job()
    totals = np.zeros(len(rivals) + 2)
    for site in sites:
        jobs, points = jobs_of(site), sum(map(len, site.clouds))
        times = np.median([[seconds(job) for job in jobs] for _ in range(3)], axis=0)
        report(site.name, points, times)
        totals += [points, *times]
    report("all", totals[0], totals[1:])


def forest(sites):
    """`speed` without the slower rival."""
    speed(sites, ["forest"])


def ablation(sites):
    dabs = {(site, count): [site.dabs(count, draw) for draw in DRAWS] for site in sites for count in (1, 5, 20)}
    models = {site: Segmenter() for site in sites}
    heading("settings", "1 dab", "5", "20")
    parts = ("terrain", "segments", "context", "surroundings", "bimodality", "relevance", "refits", "trees", "priors")
    parts += ("pooling", "smoothing")
    for settings in [{}, *({part: 0} for part in parts), {"emphasis": "even"}, {"waves": 256}]:
        for model in models.values():
            model.settings = settings
        means = [np.mean([ious(s, models[s], d).mean() for s in sites for d in dabs[s, count]]) for count in (1, 5, 20)]
        row(
            ", ".join(f"`{name}={value}`" for name, value in settings.items()) or "default",
            *(f"{m:.1f}" for m in means),
        )


def suggest(sites):
    """From one dab a class, four rounds that each add as many dabs as there are classes."""

    def simulate(site, way, draw):
        dabs, model, rng, count = site.dabs(1, draw), Segmenter(), np.random.default_rng(draw), len(site.classes)
        for turn in range(4):
            scan = turn % site.examples
            cloud, truth = site.clouds[scan], site.truth[scan]
            if way == "suggested":  # a user passes over a spot that is none of their classes
                spots = model.fit(site.clouds[: site.examples], dabs).suggest(cloud, 3 * count)
                spots = spots[truth[spots] >= 0][:count]
            elif way == "anywhere":
                spots = rng.choice(np.flatnonzero(truth >= 0), count)
            else:
                spots = [rng.choice(np.flatnonzero(truth == code)) for code in np.unique(truth[truth >= 0])]
            for spot in spots:
                dabs[scan][demo.dab(cloud.xyz, truth, spot)] = truth[spot]
        return ious(site, model, dabs).mean()

    heading("further dabs", *(site.name for site in sites), "mean")
    for way in ("anywhere", "one in each class", "suggested"):
        scores = [np.mean([simulate(site, way, draw) for draw in range(5, 10)]) for site in sites]
        row(way, *(f"{score:.1f}" for score in [*scores, np.mean(scores)]))


def trust(sites):
    """The estimate against the real IoU: as shipped, and with its constants fitted anew without each site."""
    correct = load_shared("sites/correct.py")
    rows = []

    def note(name, case, model, real):
        signs, _ = read_signs(model._model.method.classifier)
        rows.extend(zip(repeat(name), repeat(case), model.trust().values(), signs, real))

    for seed, count, draw in product(range(2), (5, 20), DRAWS):  # so that easy scenes are known too
        cloud, truth = demo.scene(seed, length=50)
        cloud = fewpoint.Cloud(cloud.xyz) if seed else cloud
        model = Segmenter().fit(cloud, demo.dabs(cloud.xyz, truth, count, draw))
        given = model.predict(cloud)
        real = [100 * ((given == c) & (truth == c)).sum() / ((given == c) | (truth == c)).sum() for c in model.classes_]
        note("demo", "the demo's street", model, real)
    for site in sites:
        model = Segmenter()
        for count, draw in product((5, 20), DRAWS):
            note(site.name, f"{count} dabs", model, ious(site, model, site.dabs(count, draw)))
        for draw in range(2):
            model, rounds = Segmenter(warm_start=True), iter(range(1, 21))

            def predict(labels, site=site, model=model, rounds=rounds):
                model.fit(site.clouds, labels)
                given = [model.predict(*pair) for pair in zip(site.clouds, labels, strict=True)]
                if (count := next(rounds)) in (5, 20):
                    note(site.name, f"{count}, as corrections", model, site.iou(given, labels))
                return given

            correct.curve(site, predict, draw)

    rows = [each for each in rows if each[2].iou is not None]
    names, cases, estimates, signs, real = zip(*rows, strict=True)
    names, cases, signs, real = map(np.array, (names, cases, signs, real))

    def fitted(kept):
        errors = lambda weights: 100 * expit(signs[kept] @ weights) - real[kept]  # noqa: E731
        return least_squares(errors, np.zeros(signs.shape[1]), loss="soft_l1", f_scale=4).x

    unseen = np.empty(len(real))
    for name in set(names):
        unseen[names == name] = 100 * expit(signs[names == name] @ fitted(names != name))
    shipped, (low, high) = np.array([each.iou for each in estimates]), np.transpose([each.range for each in estimates])
    heading("dabs a class", "mean absolute error", "with the site left out", "real IoUs in the range")
    for case in dict.fromkeys(cases):
        errors = (np.abs(guess - real)[cases == case].mean() for guess in (shipped, unseen))
        row(
            case, *(f"{error:.1f}" for error in errors), f"{((low <= real) & (real <= high))[cases == case].mean():.0%}"
        )
    print("weights:", fitted(slice(None)).round(2))


def plenty(sites):
    """Four fully labelled scans of `suburb` label its other two."""
    (site,) = (each for each in sites if each.name == "suburb")
    heading("seed", "mean IoU", "seconds to fit")
    clouds, truth = ([each[number] for number in (0, 1, 2, 4)] for each in (site.clouds, site.truth))
    for seed in range(3):
        model = Segmenter(seed=seed)
        taken = seconds(model.fit, clouds, truth)
        row(
            seed,
            f"{site.iou([model.predict(cloud) for cloud in site.clouds], as_dabs(site)).mean():.1f}",
            f"{taken:.2f}",
        )


def as_dabs(site):
    """Labels that leave only the scans 3 and 5 to be scored."""
    return [np.where(number in (3, 5), -1, truth) for number, truth in enumerate(site.truth)]


def refit(sites):
    heading("scan", "first fit and predict, ms", "fit with new labels", "that and predict")
    for site in sites:
        cloud, first, second = site.clouds[0], site.dabs(5, 0)[0], site.dabs(20, 1)[0]
        fresh = seconds(lambda cloud=cloud, first=first: Segmenter().fit(cloud, first).predict(cloud), repeats=3)
        model = Segmenter().fit(cloud, first)
        fit, predict = seconds(model.fit, cloud, second, repeats=3), seconds(model.predict, cloud, repeats=3)
        row(f"{site.name}, {len(cloud):,} points", *(f"{1000 * t:.0f}" for t in (fresh, fit, fit + predict)))


if __name__ == "__main__":
    loaded = list(load_sites())
    for name in sys.argv[1:] or ["speed"]:
        {job.__name__: job for job in (speed, forest, ablation, suggest, trust, plenty, refit)}[name](loaded)
