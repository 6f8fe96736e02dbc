"""The figures of "REaaS" (Qu, Jia and Gong, NDSS 2023), by data set where a row has several."""


def _by_data(*figures, names=("cifar10", "svhn", "stl10")):
    return dict(zip(names, figures, strict=False))


# Tables II(a), VI and VIII. We have no figures of the supervised encoders on STL-10.
REAAS = {
    ("MoCo", "BC"): _by_data(0.012, 0.009, 0.011),
    ("MoCo", "SC"): _by_data(0.020, 0.011, 0.015),
    ("RoCL", "BC"): _by_data(0.016, 0.015, 0.014),
    ("RoCL", "SC"): _by_data(0.024, 0.014, 0.020),
    ("MoCo + spectral", "BC"): _by_data(0.138, 0.258, 0.090),
    ("MoCo + spectral", "SC"): _by_data(0.171, 0.275, 0.143),
    ("Supervised", "BC"): _by_data(0.019, 0.008),
    ("Supervised", "SC"): _by_data(0.022, 0.011),
    ("Adversarial", "BC"): _by_data(0.035, 0.018),
    ("Adversarial", "SC"): _by_data(0.041, 0.021),
    ("Supervised + spectral", "BC"): _by_data(0.174, 0.268),
    ("Supervised + spectral", "SC"): _by_data(0.172, 0.292),
}
# Tables II(b) and VII: pre-trained on STL-10's unlabelled images.
_AFTER_STL = ("cifar10", "svhn", "tiny-imagenet")
REAAS_FROM_STL = {
    ("MoCo", "BC"): _by_data(0.010, 0.006),
    ("MoCo", "SC"): _by_data(0.014, 0.007),
    ("RoCL", "BC"): _by_data(0.012, 0.009),
    ("RoCL", "SC"): _by_data(0.017, 0.012),
    ("MoCo + spectral", "BC"): _by_data(0.139, 0.272, 0.027, names=_AFTER_STL),
    ("MoCo + spectral", "SC"): _by_data(0.173, 0.278, 0.033, names=_AFTER_STL),
}
SEAAS_FROM_STL = _by_data(0.155, 0.244, 0.016, names=_AFTER_STL)
# Table III, on CIFAR-10.
SECONDS = {"SEaaS": 73.77, "REaaS": 1.05}
# Table V, by N, and Table IV.
SEAAS = {
    100: _by_data(0.091, 0.130, 0.079),
    1000: _by_data(0.132, 0.186, 0.111),
    10_000: _by_data(0.148, 0.211, 0.127),
    100_000: _by_data(0.157, 0.226, 0.134),
}
SEAAS_WITHOUT_NOISE = _by_data(0.106, 0.155, 0.088)
# Table IX, by the side of the images.
RESCALED = {"BC": {16: 0.082, 32: 0.138, 64: 0.303}, "SC": {16: 0.068, 32: 0.153, 64: 0.305}}
# Table X.
WHITE_BOX = {"BC": _by_data(0.157, 0.286, 0.102), "SC": _by_data(0.188, 0.302, 0.151)}
# Table XII, by gamma.
STOLEN = {0: 0.623, 1e-4: 0.626, 1e-3: 0.634, 1e-2: 0.615, 1e-1: 0.594}
