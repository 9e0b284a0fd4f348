"""Published figures from DGX Sparks, which are their authors' claims: rates, links and peers."""

from dataclasses import dataclass

from tools.bench.profiles import Case, Gpu

GB10 = Gpu("GB10", tflops=124, tbps=0.237)  # These are the bf16 mma.sync peak and the read rate.


@dataclass(frozen=True)
class KernelRates:
    gbps: float
    tflops: dict[str, float]  # A kind of kernel that is not here runs at the peak.


# The rates of "delta" and "scores" are published times, over the FLOPs that lockstep-bench counts.
# For 4,096 rows, 32 KDA heads took 4.7 and 7.7 ms, and the scores of 3,000 pools 2.0 and 8.8 ms.
BEST_RATES = KernelRates(
    225, {"linear": 91, "experts": 60, "attention": 43, "scores": 50, "delta": 3.2}
)
# Ordinary kernels are reported to reach 85% of the read rate.
WORST_RATES = KernelRates(
    200, {"linear": 80, "experts": 46, "attention": 18, "scores": 11, "delta": 2}
)
PRESETS = ("stored", "balanced", "fast")


def with_8bit_activations(rates: KernelRates, fp8_tflops: float) -> KernelRates:
    experts = TWO_TERM_GAIN * rates.tflops["experts"]
    return KernelRates(rates.gbps, rates.tflops | {"linear": fp8_tflops, "experts": experts})


# On an RTX PRO 6000, b12x's experts took 5.6 ms with two NVFP4 terms and 8.7 ms with bf16 rows.
TWO_TERM_GAIN = 8.7 / 5.6
# Dense GEMMs with fp8 rows are reported at 67 to 169 TFLOP/s on a GB10.
BEST_8BIT_RATES = with_8bit_activations(BEST_RATES, 169)
WORST_8BIT_RATES = with_8bit_activations(WORST_RATES, 67)
RATE_SOURCES = "shuuul/zspark, jayleaton/glm53-tensorfold-spark and antirez/ds4"

# Without GPUDirect, NCCL stages the link's bytes in the same memory. A byte that is sent is read,
# staged and read by the adapter. One that is received is staged, read and written to its place.
DRAM_PASSES_A_LINK_BYTE = 6


@dataclass(frozen=True)
class Link:
    latency_us: float
    gbps: float

    def us_of(self, case: Case) -> float:
        return case.exchanges * self.latency_us + case.link_bytes / self.gbps * 1e-3

    def __str__(self) -> str:
        return f"{self.latency_us:g} us and {self.gbps:g} GB/s"


@dataclass(frozen=True)
class Cluster:
    """The links are the two ends of the range that users report for NCCL."""

    sparks: int
    prompt_case: str
    middle_case: str
    decode_case: str
    round_case: str
    best_link: Link
    worst_link: Link

    def cases(self, preset: str) -> list[str]:
        """The first token of a long prompt is projected for the default preset alone."""
        middle = [self.middle_case] if preset == "stored" else []
        return [self.prompt_case, *middle, self.decode_case, self.round_case]


CLUSTERS = [
    Cluster(
        2, "pair.prompt", "pair.middle", "pair.decode", "pair.round", Link(17, 24), Link(35, 20)
    ),
    # No latency is reported for a triangle, so it gets that of four nodes.
    Cluster(
        3, "trio.prompt", "trio.middle", "trio.decode", "trio.round", Link(50, 20), Link(90, 7)
    ),
    Cluster(
        4, "quad.prompt", "share.middle", "share.decode", "quad.round", Link(50, 24), Link(90, 20)
    ),
]

# One-shot gathers have not run on Sparks, so they get the least latency reported for any gather.
ONE_SHOT_LINK = Link(17, 20)

# With GLM's MTP layer, a first draft was kept 80% of the time, and a second after 76% of those.
ACCEPTANCE = 0.75
ACCEPTANCE_SOURCE = "canada-quant/vllm-glm53-flash-sm121"


@dataclass(frozen=True)
class Peer:
    name: str
    figures: tuple[int, int, int]  # There is one for each of CLUSTERS.
    source: str


TENSORFOLD = "Bizuayeu/GLM-5.3-Flash-DGX-Sparks-BIZ"
PREFILL_PEERS = [
    Peer("patched vLLM, 4-bit activations", (2931, 3864, 4934), "kindlingai/glm-5.3-flash-gx10"),
    Peer("TensorFold", (1535, 1941, 1868), TENSORFOLD),
]
FIRST_TOKEN_PEERS = [
    Peer(
        "the best near 1M",
        (671, 422, 358),
        "TensorFold #1430, kindlingai/glm-5.3-flash-gx10 and othexmr's RiNGSiDE, in that order",
    ),
]
DECODE_PEERS = [
    Peer("TensorFold with MTP drafts", (34, 45, 39), TENSORFOLD),
    Peer(
        "best recipes, DFlash2 and 4-bit dense layers",
        (60, 80, 80),
        "MiaAI-Lab's, BadAd84's and antst's TensorFold recipes",
    ),
]
