"""The paper's tables and figures. Each section is a function of the store that yields some."""

from dataclasses import replace

from benchmarks.paper import pieces, published
from benchmarks.paper.pieces import reaas
from benchmarks.paper.report import Plot, Score, Table
from benchmarks.paper.settings import DATA, METHODS, OURS, PLAIN, Bundled, Trained
from models.bundled import bundled_encoders
from models.files import load_encoder
from reaas.certification.methods.bounds.smoothing import SELECTION_SAMPLES
from reaas.certification.methods.bounds.training import TRADEOFFS

KINDS = ("BC", "SC")
SPECTRAL = "MoCo + spectral"
_PAPERS_N = 100_000


def services(store):
    setting, names = store.setting, store.setting.data
    results = {
        f"REaaS, {kind}": {data: reaas(store, OURS, data, kind) for data in names} for kind in KINDS
    }
    results["SEaaS, SC"] = {data: _seaas(store, PLAIN, data)[setting.samples] for data in names}
    figures = [*(published.REAAS[SPECTRAL, kind] for kind in KINDS), published.SEAAS[_PAPERS_N]]
    queries = [(1, 2), (1, 2), (setting.noisy_epochs, f"{SELECTION_SAMPLES + setting.samples:,}")]
    rows = [
        [label, *bill, *(Score(by_data[data], paper.get(data)) for data in names)]
        for (label, by_data), paper, bill in zip(results.items(), figures, queries, strict=True)
    ]
    header = ["Service", "Queries a training input", "A test input", *map(DATA.get, names)]
    yield Table("ACR and queries (Table II)", header, rows)
    panels = {
        DATA[data]: {label: found[data] for label, found in results.items()} for data in names
    }
    yield Plot("services", "SEaaS and REaaS (Figure 7)", panels)


def bundled(store):
    """The encoders that ship, under the same conditions."""
    rows, names = [], store.setting.data
    for name, path in bundled_encoders():
        encoder = load_encoder(path)
        if encoder.modality != "image":
            continue
        is_papers = encoder.provenance["recipe"] == "moco"
        for kind in (*KINDS, "margin") if is_papers else ("margin",):
            method = "lipschitz" if kind == "margin" else store.setting.method
            paper = published.REAAS.get((SPECTRAL, kind), {})
            found = {data: reaas(store, Bundled(name), data, kind, method=method) for data in names}
            rows.append(
                [f"`{name}`", kind, *(Score(found[data], paper.get(data)) for data in names)]
            )
    yield Table("The bundled encoders", ["Encoder", "Certifier", *map(DATA.get, names)], rows)


def searches(store):
    """SEaaS's time is that of one query, times the paper's N."""
    feature, rows = pieces.feature_seconds(store, OURS), []
    for method in ("crown", "local", "lipschitz"):
        found = reaas(store, OURS, "cifar10", "BC", tests=store.setting.searches, method=method)
        paper = f" [{published.SECONDS['REaaS']}]" if method == "crown" else ""
        seconds = f"{feature + found['search_seconds']:.2g}{paper}"
        rows.append([f"REaaS, `{method}`", seconds, Score(found)])
    seconds = pieces.feature_seconds(store, PLAIN) * (SELECTION_SAMPLES + _PAPERS_N)
    rows.append([f"SEaaS, N = {_PAPERS_N:,}", f"{seconds:.3g} [{published.SECONDS['SEaaS']}]", ""])
    header = ["Service", "Server seconds a test input", "BC on CIFAR-10"]
    yield Table("Server time (Table III)", header, rows)


def cheaper_seaas(store):
    names, samples = store.setting.studied, store.setting.samples
    found = {data: _seaas(store, PLAIN, data) for data in names}
    rows = [
        ["With noise", f"{count:,}"]
        + [Score(found[data][count], published.SEAAS.get(count, {}).get(data)) for data in names]
        for count in found[names[0]]
    ]
    clean = {data: pieces.seaas(store, PLAIN, data, False, [samples])[0] for data in names}
    scores = [Score(clean[data], published.SEAAS_WITHOUT_NOISE.get(data)) for data in names]
    rows.append(["Without", f"{samples:,}", *scores])
    header = ["Training", "N", *map(DATA.get, names)]
    yield Table("SEaaS with fewer queries (Tables IV and V)", header, rows)


def methods(store):
    title = "Pre-training methods (Tables VI and VIII)"
    yield _by_method(store, title, METHODS, store.setting.studied, published.REAAS)


def from_stl10(store, unlabelled):
    sources = {
        name: replace(METHODS[name], data=unlabelled) for name, _ in published.REAAS_FROM_STL
    }
    names = [data for data in store.setting.data if data != "stl10"]
    title = "Pre-trained on STL-10's unlabelled images (Tables II(b) and VII)"
    yield _by_method(store, title, sources, names, published.REAAS_FROM_STL)
    found = {data: _seaas(store, sources["MoCo"], data)[store.setting.samples] for data in names}
    scores = [Score(found[data], published.SEAAS_FROM_STL.get(data)) for data in names]
    yield Table("SEaaS on that MoCo encoder", list(map(DATA.get, names)), [scores])


def spectral(store):
    sources = {f"{weight:g}": Trained("moco", weight) for weight in (0.0, *store.setting.lambdas)}
    panels = {
        kind: {label: reaas(store, source, "cifar10", kind) for label, source in sources.items()}
        for kind in KINDS
    }
    rows = [
        [label, *_scale(store, source), *(Score(panels[kind][label]) for kind in KINDS)]
        for label, source in sources.items()
    ]
    title = "Lambda, on CIFAR-10 (Figures 2 and 3)"
    yield Table(title, ["Lambda", "Proven constant", "Spread over it", *KINDS], rows)
    yield Plot("lambda", title, panels, is_sweep=True)


def rescaling(store):
    panels, sides = {kind: {} for kind in KINDS}, {16: 16, 32: None, 64: 64}
    for kind in KINDS:
        for side, resize in sides.items():
            panels[kind][f"{side} x {side}"] = reaas(store, OURS, "cifar10", kind, side=resize)
    rows = [
        [label, *(Score(panels[kind][label], published.RESCALED[kind][side]) for kind in KINDS)]
        for side, label in zip(sides, panels["BC"], strict=True)
    ]
    yield Table("CIFAR-10 sent at other sizes (Table IX)", ["Pixels", *KINDS], rows)
    yield Plot("rescaling", "CIFAR-10 sent at other sizes (Figure 5)", panels)


def smoothing(store):
    sweeps = {
        "N": ("samples", store.setting.sample_sweep),
        "Sigma, over the features' spread": ("tradeoff", (*TRADEOFFS, 2 * TRADEOFFS[-1])),
        "Alpha": ("alpha", (0.0001, 0.001, 0.01, 0.1)),
    }
    panels = {
        title: {
            f"{value:,g}": reaas(store, OURS, "cifar10", "SC", **{name: value}) for value in values
        }
        for title, (name, values) in sweeps.items()
    }
    rows = [
        [name, value, Score(result)] for name in panels for value, result in panels[name].items()
    ]
    title = "N, sigma and alpha, on CIFAR-10 (Figures 4 and 8)"
    yield Table(title, ["Setting", "Value", "SC"], rows)
    yield Plot("smoothing", title, panels, is_sweep=True)


def white_box(store):
    """BC takes the paper's `crown` on both sides, so that only the access differs."""
    names, setting = store.setting.studied, store.setting
    whole = {"BC": pieces.white_box_bc, "SC": pieces.white_box_sc}
    changes = {"BC": {"tests": setting.searches, "method": "crown"}, "SC": {}}
    for kind in KINDS:
        held, served = published.WHITE_BOX[kind], published.REAAS[SPECTRAL, kind]
        found = {data: reaas(store, OURS, data, kind, **changes[kind]) for data in names}
        rows = [
            [
                "White-box",
                *(Score(whole[kind](store, OURS, data), held.get(data)) for data in names),
            ],
            ["REaaS", *(Score(found[data], served.get(data)) for data in names)],
        ]
        yield Table(f"White-box {kind} (Table X)", ["Access", *map(DATA.get, names)], rows)


def stealing(store):
    rows = []
    for copy in pieces.stolen(store, OURS):
        paper = (
            f" [{published.STOLEN[copy['gamma']]:.1%}]" if copy["gamma"] in published.STOLEN else ""
        )
        gamma, share = copy["gamma"], copy["penalised_share"]
        rows.append([copy["name"], f"{gamma:g}" if gamma else "", f"{copy['accuracy']:.1%}{paper}"])
        rows[-1] += [f"{copy['feature_error']:.2f}", "" if share is None else f"{share:.1%}"]
    header = ["Encoder", "Gamma", "Accuracy on CIFAR-10", "Feature error", "Penalised"]
    yield Table("Stolen accuracy (Table XII)", header, rows)


def _seaas(store, source, data):
    """By N, up to the setting's own."""
    samples = store.setting.samples
    counts = [*(count for count in store.setting.sample_sweep if count < samples), samples]
    return dict(zip(counts, pieces.seaas(store, source, data, True, counts), strict=True))


def _by_method(store, title, sources, names, figures):
    rows = []
    for name, source in sources.items():
        scores = (
            Score(reaas(store, source, data, kind), figures[name, kind].get(data))
            for data in names
            for kind in KINDS
        )
        rows.append([name, *_scale(store, source), *scores])
    columns = (f"{DATA[data]}, {kind}" for data in names for kind in KINDS)
    return Table(title, ["Method", "Proven constant", "Spread over it", *columns], rows)


def _scale(store, source):
    encoder = store.encoder(source)
    constant = encoder.lipschitz_constant
    return f"{constant:,.1f}", f"{encoder.provenance['spread'] / constant:.2g}"


SECTIONS = [services, searches, white_box, stealing, cheaper_seaas, spectral, rescaling]
SECTIONS += [smoothing, methods, bundled]
