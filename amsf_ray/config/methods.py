"""The registry of methods for `compare`, and the network that each requires. No torch."""

from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import combinations
from typing import Literal

from amsf_ray.core.errors import Problem, raise_on_errors

FULL_METHOD = "amsf-l1elm"
NO_SOURCES = "sources:none"
DEFAULT_METHODS = (
    FULL_METHOD,
    NO_SOURCES,
    "resnet",
    "radiomics",
    "clinical",
    "lesion-size",
    "frozen",
)
# Above this count, only the single-source and leave-one-out subsets are listed.
MAX_SOURCES_FOR_ALL_SUBSETS = 3

POOLED_SOURCE_LOSSES = ("daan", "bnm", "dsan")
Loss = Literal["amsf", "no-mmd", "no-ensemble", "resnet", "daan", "bnm", "dsan"]


@dataclass(frozen=True)
class NetworkVariant:
    """The differences between a network and that of the full method: its `loss` and `mu`."""

    loss: Loss = "amsf"
    mu: float | None = None  # a fixed μ, instead of the estimate of Eq. 6

    @property
    def pools_sources(self) -> bool:
        return self.loss in POOLED_SOURCE_LOSSES

    @property
    def has_kernel_classifier(self) -> bool:
        return self.loss in ("amsf", "no-mmd", "no-ensemble")


AMSF_VARIANT = NetworkVariant()


@dataclass(frozen=True)
class NetworkVariantKey:
    """Identifies a network, except for its seed. Methods with equal keys use the same network."""

    sources: tuple[str, ...]
    variant: NetworkVariant = AMSF_VARIANT


@dataclass(frozen=True)
class ComparedMethod:
    """One method of a comparison: the network that it trains and the `readout` that scores it."""

    description: str
    network_key: NetworkVariantKey | None = None  # None if no network is trained
    readout: Literal["elm", "plain-elm", "softmax"] = "elm"
    needs_sources: bool = False

    @property
    def tuning_description(self) -> str:
        """A description, for the report, of how the method's hyperparameters are selected."""
        if self == LESION_SIZE:
            return "None"
        if self.network_key is None:
            return "Any penalty is chosen by cross-validation on the training patients"
        description = "The study's settings, which may have been tuned for the full method"
        if self.readout == "elm":
            return f"{description}. β, unless it is set, is chosen on the training patients"
        return description


LESION_SIZE = ComparedMethod("Logistic regression on the mean lesion area")


def list_methods(sources: Sequence[str]) -> dict[str, ComparedMethod]:
    """Return every method for a study with the named `sources`, by name, in report order."""
    source_names = tuple(sorted(sources))

    def build_variant_method(description: str, variant: NetworkVariant) -> ComparedMethod:
        readout: Literal["elm", "softmax"] = "elm" if variant.has_kernel_classifier else "softmax"
        return ComparedMethod(
            description, NetworkVariantKey(source_names, variant), readout, needs_sources=True
        )

    methods = {
        FULL_METHOD: ComparedMethod("The full method", NetworkVariantKey(source_names)),
        "radiomics": ComparedMethod("IBSI features with Lasso logistic regression"),
        "clinical": ComparedMethod("Logistic regression on the clinical columns"),
        "daan": build_variant_method(
            "Dynamic adversarial adaptation (Yu et al. 2019)", NetworkVariant("daan")
        ),
        "bnm": build_variant_method(
            "Batch nuclear-norm maximisation (Cui et al. 2020)", NetworkVariant("bnm")
        ),
        "dsan": build_variant_method(
            "Deep subdomain adaptation (Zhu et al. 2021)", NetworkVariant("dsan")
        ),
        "resnet": ComparedMethod(
            "The backbone, on the target alone",
            NetworkVariantKey((), NetworkVariant("resnet")),
            "softmax",
        ),
        "amsf": ComparedMethod(
            "The heads' mean softmax, with no ELM", NetworkVariantKey(source_names), "softmax"
        ),
        "no-mmd": build_variant_method(
            "The full method with no alignment loss", NetworkVariant("no-mmd")
        ),
        "no-ensemble": build_variant_method(
            "One head on the branches' joined features", NetworkVariant("no-ensemble")
        ),
        "plain-elm": ComparedMethod(
            "The full method with no penalty in the ELM",
            NetworkVariantKey(source_names),
            "plain-elm",
        ),
        NO_SOURCES: ComparedMethod(
            "The full method with no source", NetworkVariantKey(()), needs_sources=True
        ),
    }
    source_count = len(source_names)
    lists_all_subsets = source_count <= MAX_SOURCES_FOR_ALL_SUBSETS
    sizes = range(1, source_count + 1) if lists_all_subsets else (1, source_count - 1)
    for subset in (subset for size in sizes for subset in combinations(source_names, size)):
        methods[f"sources:{'+'.join(subset)}"] = _build_subset_method(subset)
    methods["lesion-size"] = LESION_SIZE
    methods["frozen"] = ComparedMethod("Logistic regression on the pretrained backbone's features")
    for mu in (0, 0.5, 1):
        methods[f"fixed-mu:{mu}"] = build_variant_method(
            f"The full method with μ = {mu}", NetworkVariant(mu=mu)
        )
    return methods


def select_methods(
    names: Sequence[str] | str | None, sources: Sequence[str]
) -> dict[str, ComparedMethod]:
    """Return the methods in `names` for a study with `sources`, by name, in report order.

    `names` is a sequence or a comma-separated string, and defaults to `DEFAULT_METHODS`. `all`
    selects every method; `sources` and `fixed-mu` select their groups. Raises `InputError` for an
    unknown name.
    """
    methods = list_methods(sources)
    requested_names = names.split(",") if isinstance(names, str) else names
    selected_names, problems = set(), []
    for name in [name.strip() for name in requested_names or () if name.strip()] or DEFAULT_METHODS:
        subset = tuple(sorted(set(name.removeprefix("sources:").split("+"))))
        if name.startswith("sources:") and set(subset) <= set(sources):
            name = f"sources:{'+'.join(subset)}"
            methods.setdefault(name, _build_subset_method(subset))
        matching_names = {
            key for key in methods if name.lower() in ("all", key.lower(), key.partition(":")[0])
        }
        if not matching_names:
            matches = get_close_matches(name, methods, n=1)
            remedy = (
                f"Did you mean {matches[0]}?" if matches else f"Choose from {', '.join(methods)}."
            )
            problems.append(Problem(f"There is no method {name!r}", remedy, "--methods"))
        selected_names |= matching_names
    raise_on_errors(problems)
    return {name: method for name, method in methods.items() if name in selected_names}


def _build_subset_method(subset: tuple[str, ...]) -> ComparedMethod:
    return ComparedMethod(f"The full method with {' and '.join(subset)}", NetworkVariantKey(subset))
