"""A known-answer test: the installed kernels must give the same bits as the host's Python."""

from array import array
from binascii import crc32

from fuzzymote_math.classifier import Classifier
from fuzzymote_math.counts import MISSING
from fuzzymote_math.subfcm import ABSENT, Clusterer, SubfcmParameters


def compute_kernel_checksums(model_blob: bytes) -> "dict[str, int]":
    """Return a checksum of each kernel's results on fixed inputs. `model_blob` has a plan over two inputs."""
    clusterer, classifier = Clusterer(5, 16), Classifier(model_blob)
    clusterer.start_job(SubfcmParameters(radius=400))
    checksums = {"subfcm": 0, "features": 0, "rules": 0}

    def update_checksum(kernel: str, values: "object") -> None:
        checksums[kernel] = crc32(repr(values).encode(), checksums[kernel])

    for step in range(24):
        point = [step % 3 * 3500 + step * step * (axis + 7) % 1001 for axis in range(5)]
        counts = array("i", (point[0] - 4000, point[1]))
        if step == 9:
            point[1], counts[1] = ABSENT, MISSING
        update_checksum("rules", (classifier.classify(counts), classifier.confidence, classifier.novel))
        if classifier.features:
            update_checksum("features", list(classifier.features.push_sample(counts)))
        if clusterer.add_point(point, 1 + step * 999, step):
            list(clusterer.reduce_points())
    list(clusterer.summarise_points())
    update_checksum("subfcm", clusterer.get_centres())
    return checksums
